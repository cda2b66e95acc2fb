apiVersion: v3.1.0
kind: DataContract
id: replaylake.cost_days
name: cost_days
version: 1.0.0
status: active
schema:
  - name: cost_days
    logicalType: object
    physicalType: table
    description: What each day was last priced from, so that `cost` opens only the days that changed.
    customProperties:
      - {property: holds, value: skeleton}
      - {property: queryable, value: false}
      - {property: writeOrder, value: 89}
      - {property: sortBy, value: [day]}
      - {property: erasure, value: anonymous}
      - {property: retention, value: forever}
    properties:
      - name: day
        logicalType: date
        required: true
        classification: internal
        description: The day.
      - name: call_files
        tags: [verbatim]
        logicalType: array
        required: true
        classification: internal
        description: Its files in `calls`.
        items: {logicalType: string}
      - name: residue_files
        tags: [verbatim]
        logicalType: array
        required: true
        classification: internal
        description: Its files in `cost_residue`.
        items: {logicalType: string}
      - name: snapshots
        tags: [verbatim]
        logicalType: array
        required: true
        classification: internal
        description: The snapshots that priced its calls, each as `SHA256:NAME`.
        items: {logicalType: string}
      - name: awaited
        tags: [verbatim]
        logicalType: array
        required: true
        classification: internal
        description: The models and named snapshots of its calls that lack a price.
        items: {logicalType: string}
      - name: awaited_digest
        tags: [verbatim]
        logicalType: string
        required: true
        classification: internal
        description: Digest of the snapshots that mention any of those.
      - name: batches
        tags: [verbatim]
        logicalType: array
        classification: internal
        description: The token sums of its polled batches and loaded result files, by which a batch is billed once.
        items:
          logicalType: object
          properties:
            - {name: kind, logicalType: string, classification: internal}
            - {name: number, logicalType: integer, classification: internal}
            - {name: input_tokens, logicalType: integer, classification: internal}
            - {name: output_tokens, logicalType: integer, classification: internal}
            - {name: reason, logicalType: string, classification: internal}
            - name: models
              logicalType: array
              classification: internal
              items: {logicalType: string}
            - {name: is_undated, logicalType: boolean, classification: internal}
      - name: container_periods
        logicalType: integer
        classification: internal
        description: Its calls' periods of five minutes in Anthropic's containers, which use up the month's free hours.
