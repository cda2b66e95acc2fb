apiVersion: v3.1.0
kind: DataContract
id: replaylake.sources
name: sources
version: 1.0.0
status: active
schema:
  - name: sources
    logicalType: object
    physicalType: table
    description: "The manifest: one row for each time that a file was read."
    customProperties:
      - {property: holds, value: skeleton}
      - {property: queryable, value: true}
      - {property: writeOrder, value: 90}
      - {property: sortBy, value: [file, ts]}
      - {property: erasure, value: by_content}
      - {property: retention, value: while_file_exists}
    properties:
      - name: ts
        logicalType: timestamp
        required: true
        classification: internal
        description: When it was read.
      - name: arrived
        logicalType: timestamp
        required: true
        classification: internal
        description: When these bytes were first read under this name, as the lake's own. Retention counts from here.
      - name: epoch
        logicalType: integer
        required: true
        classification: internal
        description: The lease under which it was read. The highest is the latest reading.
      - name: first_epoch
        logicalType: integer
        classification: internal
        description: The lease under which the same dump was first read, before it was copied or grew.
      - name: source
        tags: [verbatim]
        logicalType: string
        required: true
        classification: confidential
        description: As in `events`.
      - name: file
        tags: [verbatim]
        logicalType: string
        required: true
        classification: confidential
        description: The file, relative to the lake if it is inside it.
      - name: kind
        tags: [verbatim]
        logicalType: string
        required: true
        classification: internal
        description: "`dump`, `blob` or `registry`."
      - name: size
        logicalType: integer
        required: true
        classification: internal
        description: Bytes as stored.
      - name: version
        tags: [verbatim]
        logicalType: string
        required: true
        classification: internal
        description: "The store's sign of change: an ETag, or an inode and its times. Empty once the lake has deleted the file."
      - name: content_id
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: Hash of the content. For a blob or registry file, the SHA-256 after decompression.
      - name: dump_id
        logicalType: integer
        classification: confidential
        description: A 64-bit hash of a dump's content, which stays when the file is deleted. Null if release 0.1.0 read it.
      - name: name
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: What a reference calls this blob or registry file.
      - name: named_sha256
        tags: [verbatim]
        logicalType: string
        classification: confidential
        description: The SHA-256 that its file name claims.
      - name: whole
        logicalType: boolean
        required: true
        classification: internal
        description: All that the file holds is in the tables or in quarantine.
      - name: owned
        logicalType: boolean
        required: true
        classification: internal
        description: The lake owned it then, and so noted its tenants and traces.
      - name: tenants
        logicalType: array
        required: true
        classification: confidential
        description: For a dump that the lake owns, each tenant's earliest day in it.
        items:
          logicalType: object
          properties:
            - {name: tenant_id, logicalType: string, classification: confidential}
            - {name: first_day, logicalType: date, classification: internal}
      - name: traces
        logicalType: array
        required: true
        classification: confidential
        description: For a dump that the lake owns, a 32-bit hash of each trace in it, by which erasure finds the file.
        items: {logicalType: integer, physicalType: int}
      - name: late
        logicalType: boolean
        required: true
        classification: internal
        description: It held a record that was already past its window.
      - name: tainted
        logicalType: boolean
        required: true
        classification: internal
        description: It holds something that has been erased.
      - name: source_names_person
        logicalType: boolean
        classification: internal
        description: True if an erasure found what it sought in the source's path. The dashboard then masks that path.
      - name: names_owners
        logicalType: boolean
        classification: internal
        description: True if a span that counts as `ignored` names a tenant, user or session for the calls of its trace.
      - name: records
        logicalType: object
        required: true
        classification: internal
        description: Its records by fate.
        properties:
          - {name: read, logicalType: integer, classification: internal}
          - {name: stored, logicalType: integer, classification: internal}
          - {name: duplicate, logicalType: integer, classification: internal}
          - {name: quarantined, logicalType: integer, classification: internal}
          - {name: suppressed, logicalType: integer, classification: internal}
          - {name: ignored, logicalType: integer, classification: internal}
