apiVersion: v3.1.0
kind: DataContract
id: replaylake.calls
name: calls
version: 1.0.0
status: active
schema:
  - name: calls
    logicalType: object
    physicalType: table
    description: One row per model call, with no payload text.
    customProperties:
      - {property: holds, value: skeleton}
      - {property: queryable, value: true}
      - {property: writeOrder, value: 50}
      - {property: sortBy, value: [tenant_id, subject, trace_id, ts]}
      - {property: erasure, value: by_subject}
      - {property: retention, value: skeleton_days}
    properties:
      - name: day
        logicalType: date
        required: true
        classification: internal
        partitioned: true
        description: UTC day of `ts`.
      - name: ts
        logicalType: timestamp
        required: true
        classification: internal
        description: When it started, in UTC.
      - name: tenant_id
        logicalType: string
        required: true
        classification: confidential
        description: The tenant, or `default`.
      - name: subject
        logicalType: string
        classification: confidential
        description: Keyed token of the tenant and user id. Inherited when the trace names exactly one user.
      - name: subject_is_email
        logicalType: boolean
        classification: internal
        description: The user id looked like an e-mail address.
      - name: session
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: Keyed token of the tenant and session id.
      - name: trace_id
        logicalType: string
        required: true
        classification: confidential
        description: The run that it belongs to.
      - name: run_id
        logicalType: string
        classification: confidential
        description: The application's own run id.
      - name: call_id
        logicalType: string
        required: true
        classification: confidential
        description: Unique within its tenant and trace.
      - name: response_id
        logicalType: string
        classification: confidential
        description: The provider's id of the response. Failed calls have none.
      - name: parent_call_id
        logicalType: string
        classification: confidential
        description: The call or span that caused this one.
      - name: step
        logicalType: integer
        classification: internal
        description: The agent's step number.
      - name: branch_id
        logicalType: string
        classification: confidential
        description: The branch of the run.
      - name: retry_attempt
        logicalType: integer
        classification: internal
        description: Which attempt this was.
      - name: retry_max_attempts
        logicalType: integer
        classification: internal
        description: How many attempts were allowed.
      - name: retry_previous_call_id
        logicalType: string
        classification: confidential
        description: The attempt before this one.
      - name: retry_reason
        logicalType: string
        classification: internal
        description: Why it was retried, if given as a code. Prose is payload.
      - name: env
        logicalType: string
        classification: internal
        description: The environment.
      - name: release
        logicalType: string
        classification: internal
        description: The application's release.
      - name: surface
        logicalType: string
        classification: internal
        description: The feature that made the call.
      - name: tags
        tags: [free_text]
        logicalType: array
        classification: confidential
        description: Tags. An object becomes `key=value` strings.
        items: {logicalType: string}
      - name: api
        logicalType: string
        classification: internal
        description: The format of the request, such as `openai.chat`, or `neutral.chat` if it was rebuilt.
      - name: provider
        logicalType: string
        classification: public
        description: Who served the call.
      - name: model_requested
        logicalType: string
        classification: internal
        description: The model or alias asked for.
      - name: model_returned
        logicalType: string
        classification: internal
        description: The model that answered.
      - name: tokenizer_revision
        logicalType: string
        classification: internal
        description: The tokenizer's revision.
      - name: temperature
        logicalType: number
        classification: internal
        description: "Null in an `exact` call: not sent. Null otherwise: not captured."
      - name: top_p
        logicalType: number
        classification: internal
        description: Null as for `temperature`.
      - name: max_tokens
        logicalType: integer
        classification: internal
        description: Null as for `temperature`.
      - name: seed
        logicalType: integer
        classification: internal
        description: Null as for `temperature`.
      - name: template_id
        logicalType: string
        classification: internal
        description: The prompt template.
      - name: template_version
        logicalType: string
        classification: internal
        description: Its version.
      - name: template_sha256
        logicalType: string
        classification: internal
        description: Its hash, which resolves in `registry/`.
      - name: assembled_tokens
        logicalType: integer
        classification: internal
        description: The prompt's size as the application counted it.
      - name: retrieval
        logicalType: object
        classification: confidential
        description: What was retrieved. `rank_initial` is the rank before reranking.
        properties:
          - {name: index, logicalType: string, classification: internal}
          - {name: index_version, logicalType: string, classification: internal}
          - {name: embedding_version, logicalType: string, classification: internal}
          - {name: reranker, logicalType: string, classification: internal}
          - {name: k_requested, logicalType: integer, classification: internal}
          - {name: k_returned, logicalType: integer, classification: internal}
          - {name: newest_doc_ts, logicalType: timestamp, classification: internal}
          - name: chunks
            logicalType: array
            classification: confidential
            items:
              logicalType: object
              properties:
                - {name: id, logicalType: string, classification: confidential}
                - {name: doc_version, logicalType: string, classification: confidential}
                - {name: sha256, logicalType: string, classification: confidential}
                - {name: score, logicalType: number, classification: internal}
                - {name: rank_initial, logicalType: integer, classification: internal}
                - {name: rank_final, logicalType: integer, classification: internal}
      - name: tools
        logicalType: array
        classification: confidential
        description: The tools that ran. Their arguments and results are payload.
        items:
          logicalType: object
          properties:
            - {name: name, logicalType: string, classification: internal}
            - {name: args_source, logicalType: string, classification: internal}
            - {name: status, logicalType: string, classification: internal}
            - {name: latency_ms, logicalType: number, classification: internal}
            - {name: policy, logicalType: string, classification: internal}
            - {name: result_sha256, logicalType: string, classification: confidential}
            - {name: result_ref, logicalType: string, classification: confidential}
      - name: status
        logicalType: string
        required: true
        classification: internal
        description: "`ok`, `error`, or `unknown` when the record says nothing of the result."
      - name: error_class
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: "`rate_limit`, `overloaded`, `timeout`, `auth`, `invalid_request`, `context_length`, `content_filter`, `server`, `connection`, `cancelled` or `other`."
      - name: finish_reason
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: "`stop`, `length`, `tool_calls`, `content_filter` or `other`."
      - name: latency_ms
        logicalType: number
        classification: internal
        description: How long the call took.
      - name: output_sha256
        logicalType: string
        classification: confidential
        description: Hash of the raw output.
      - name: output_ref
        logicalType: string
        classification: confidential
        description: Reference to the raw output.
      - name: parsed_ok
        logicalType: boolean
        classification: internal
        description: The output could be parsed.
      - name: validation_ok
        logicalType: boolean
        classification: internal
        description: The output passed the application's validation.
      - name: failing_paths
        tags: [free_text]
        logicalType: array
        classification: confidential
        description: The schema paths that failed it, with `*` for each array index.
        items: {logicalType: string}
      - name: guardrails_fired
        logicalType: array
        classification: internal
        description: The guardrails that fired.
        items: {logicalType: string}
      - name: input_tokens
        logicalType: integer
        classification: internal
        description: Cached ones included.
      - name: cache_read_tokens
        logicalType: integer
        classification: internal
        description: Input read from the provider's cache.
      - name: cache_write_tokens
        logicalType: integer
        classification: internal
        description: Input written to it, one-hour writes included.
      - name: cache_write_1h_tokens
        logicalType: integer
        classification: internal
        description: One-hour writes.
      - name: output_tokens
        logicalType: integer
        classification: internal
        description: Reasoning included.
      - name: reasoning_tokens
        logicalType: integer
        classification: internal
        description: Output spent on reasoning.
      - name: usage_gap
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: "Why `input_tokens` or `output_tokens` is null: `call_failed`, `no_response` or `not_reported`."
      - name: service_tier
        logicalType: string
        classification: internal
        description: The provider's tier, such as `batch`.
      - name: price_snapshot
        logicalType: string
        classification: internal
        description: The price snapshot that the record names.
      - name: reported_cost
        logicalType: number
        physicalType: decimal(38,18)
        classification: confidential
        description: The cost that the record itself gave.
      - name: billed_cost
        logicalType: number
        physicalType: decimal(38,18)
        classification: confidential
        description: What the provider's own response says that it charged, in USD. Unlike `reported_cost`, it is never an estimate.
      - name: gateway_cache_hit
        logicalType: boolean
        classification: internal
        description: A gateway answered from its own cache, so no provider billed these tokens. Null if no gateway logged the call.
      - name: outcome
        logicalType: object
        classification: confidential
        description: The outcome, if the call's own record carried it. `by` is a keyed token.
        properties:
          - {name: state, logicalType: string, classification: internal, tags: [verbatim]}
          - {name: by, logicalType: string, classification: confidential, tags: [verbatim]}
          - {name: at, logicalType: timestamp, classification: internal}
          - {name: edit_distance, logicalType: integer, classification: internal}
          - {name: reason_code, logicalType: string, classification: internal}
      - name: replay_grade
        tags: [verbatim]
        logicalType: string
        required: true
        classification: internal
        description: "`exact`, `rebuilt` or `incomplete`."
      - name: replay_gaps
        tags: [verbatim]
        logicalType: array
        classification: internal
        description: Why the grade is not `exact`.
        items: {logicalType: string}
      - name: sample_weight
        logicalType: number
        required: true
        classification: internal
        description: How many runs a kept run stands for. 0 once its payload is gone.
      - name: source
        logicalType: string
        classification: confidential
        description: "Where the dump lay: `landing`, a policy source's path, or `manual` for paths given to `compact`."
      - name: emitter
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: What wrote the record that names the call, such as `native` or `litellm`.
      - name: vantage
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: "Where that record saw the call from: `instrumentation`, `sdk`, `log`, `message`, `choice`, `gateway`, `provider`, `batch_result` for a batch's output file, or `result` for a batch or background call that was polled. Null for a native record."
      - name: bodies
        tags: [verbatim]
        logicalType: array
        classification: internal
        description: The bodies that the call has in `payloads`, such as `request`, `response` and `extra`.
        items: {logicalType: string}
      - name: pieces
        logicalType: array
        classification: confidential
        description: "Bodies that come from other records, or from several. Such a body is its pieces in order: each is `glue`, then the body `name` of that record in `payloads`."
        items:
          logicalType: object
          properties:
            - {name: body, logicalType: string, classification: internal, tags: [verbatim]}
            - {name: glue, logicalType: string, classification: internal, tags: [verbatim]}
            - {name: trace_id, logicalType: string, classification: confidential}
            - {name: record_checksum, logicalType: integer, classification: confidential}
            - {name: name, logicalType: string, classification: internal}
      - name: refs
        logicalType: array
        classification: confidential
        description: Bodies named by hash or reference. `state` is `stored`, `missing` or `mismatch`.
        items:
          logicalType: object
          properties:
            - {name: role, logicalType: string, classification: internal, tags: [verbatim]}
            - {name: sha256, logicalType: string, classification: confidential}
            - {name: location, logicalType: string, classification: confidential}
            - {name: state, logicalType: string, classification: internal, tags: [verbatim]}
      - name: unparsed_fields
        tags: [verbatim]
        logicalType: array
        classification: internal
        description: Fields whose value did not fit its column. The column is null and the value is in the `extra` body.
        items: {logicalType: string}
      - name: tier
        tags: [verbatim]
        logicalType: string
        required: true
        classification: internal
        description: "Where its payload is: `hot`, `archive`, or `expired` if it is gone."
      - name: retention
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: Why its run was kept past `full_days` (`flagged`, `sampled`) or not (`not_sampled`). Null while it is hot.
      - name: record_checksum
        logicalType: integer
        required: true
        classification: confidential
        description: Checksum of the record as delivered. With `trace_id` it names the record's entry in `payloads`.
      - name: derived
        logicalType: boolean
        required: true
        classification: internal
        description: The row says more than its own record did, so that record is kept in `evidence`.
      - name: scope
        logicalType: string
        classification: internal
        description: The instrumentation scope of the span or log that names the call, which tells libraries apart.
      - name: otel_trace_id
        logicalType: string
        classification: confidential
        description: The OpenTelemetry trace in which the call was made, if its record has a trace of its own.
      - name: otel_span_id
        logicalType: string
        classification: confidential
        description: The span that was current then.
      - name: prompt_digest
        logicalType: integer
        physicalType: int
        classification: confidential
        description: 32 bits of a keyed hash of the last user message. Records that differ in it are different calls.
      - name: history_digest
        logicalType: integer
        physicalType: int
        classification: confidential
        description: The same of the user's earlier messages, if the record has them all.
      - name: system_digest
        logicalType: integer
        physicalType: int
        classification: confidential
        description: The same of the system prompt, if the record has one.
      - name: tool_digest
        logicalType: integer
        physicalType: int
        classification: confidential
        description: The same of the id of the request's last tool result, if it has one.
      - name: reply_digest
        logicalType: integer
        physicalType: int
        classification: confidential
        description: The same of the answer, if the record is a gateway's, or a span that a gateway would not know by its response id.
      - name: portable_subject
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: With the lake's key, this gives the user's token in the tenant of the spans that a gateway's record joins.
      - name: model_alias
        logicalType: string
        classification: internal
        description: The name under which a gateway offered the model.
      - name: region
        logicalType: string
        classification: internal
        description: The region that the call was tied to, where providers charge for that. Null for global routing.
      - name: billed_units
        logicalType: array
        classification: internal
        description: What is billed beyond the plain token counts, such as `web_search` or `input_audio`.
        items:
          logicalType: object
          properties:
            - {name: name, logicalType: string, classification: internal}
            - {name: count, logicalType: integer, classification: internal}
      - name: passes
        logicalType: array
        classification: internal
        description: Parts of the call that are priced apart, such as a batch's requests. They add up to its token counts, apart from that of an image tool's model.
        items:
          logicalType: object
          properties:
            - {name: model, logicalType: string, classification: internal}
            - {name: requests, logicalType: integer, classification: internal}
            - {name: input_tokens, logicalType: integer, classification: internal}
            - {name: cache_read_tokens, logicalType: integer, classification: internal}
            - {name: cache_write_tokens, logicalType: integer, classification: internal}
            - {name: cache_write_1h_tokens, logicalType: integer, classification: internal}
            - {name: output_tokens, logicalType: integer, classification: internal}
            - {name: input_image_tokens, logicalType: integer, classification: internal}
            - {name: output_image_tokens, logicalType: integer, classification: internal}
      - name: reader_version
        logicalType: integer
        classification: internal
        description: The version of the readers that made the row, which `reprocess` brings up to date. Null for the first release.
      - name: subject_as_logged
        logicalType: boolean
        classification: internal
        description: "`reprocess` had no user id to go by, so `subject` may still be the first release's token, of the id in its logged letter case."
      - name: own_fields
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: The columns that a native record gave itself, with spaces between. The others came from its bodies.
      - name: reader_notes
        tags: [verbatim]
        logicalType: string
        classification: internal
        description: For content that was converted, what `reprocess` needs to judge it again, with spaces between. That is the gaps that the converted content showed, and what the emitter said of its tools and finish reason.
      - name: previous_response_id
        logicalType: string
        classification: confidential
        description: The response that this call goes on from, whose history the provider kept.
      - name: instruction_words
        logicalType: integer
        classification: internal
        description: For a call with `may_lack_history`, the words of its system prompt and tools. Null if its messages hold an earlier answer.
      - name: question_words
        logicalType: integer
        classification: internal
        description: For a call with `may_lack_history`, the words of its other messages before any answer. Each word takes at least one token. In `evidence`, a batch's request has the words of all its texts.
      - name: batch_key
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: For a line of a vendor's batch file, a hash of its `custom_id` and folder, by which a request and its result find each other. For a body that Claude Code logged, a hash of its `request_body_id`.
      - name: batch_file
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: Hashes of the words, the numbers and the vendor's ids in that file's name, which tell one folder's batches apart.
      - name: batch_lines
        tags: [verbatim]
        logicalType: array
        classification: confidential
        description: Summaries of that file and of its error file, as JSON. Each has the number of lines, short hashes of their ids, and the sizes of a sample.
        items: {logicalType: string}
      - name: updated_at
        logicalType: timestamp
        classification: internal
        description: When the tool that exported the record last changed it. Of two versions, the later counts.
