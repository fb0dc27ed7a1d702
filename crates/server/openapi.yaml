openapi: 3.1.0
info:
  title: Hopseal
  version: set when it is served
  description: >-
    An audit trail for federations of A2A agents. Times are milliseconds since 1970. Errors are RFC 9457 problem
    details. A tenant outside the token's scope is answered as if nothing were there. A listing goes on while its
    `next` is set, even after an empty page.
security: [bearer: []]

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the process is sound. It fails exactly when a restart is needed
      security: []
      responses: &health
        "200": {description: It is., content: {application/json: {schema: {type: object, properties: {status: {const: ok}}}}}}
        default: &problem {$ref: "#/components/responses/Problem"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether deliveries are being acknowledged
      security: []
      responses: *health
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics. Needs `read` in every tenant
      responses:
        "200": {description: OpenMetrics text., content: {application/openmetrics-text: &text {schema: {type: string}}}}
        default: *problem
  /openapi.json:
    get:
      operationId: openapi
      summary: This description
      responses:
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}
        default: *problem
  /v1/whoami:
    get:
      operationId: whoami
      summary: The name, roles and tenants of the token
      responses:
        "200": {description: The caller., content: {application/json: {schema: {$ref: "#/components/schemas/Caller"}}}}
        default: *problem
  /v1/key:
    get:
      operationId: key
      summary: The key that signs the instance's checkpoints
      responses:
        "200":
          description: A C2SP verifier key.
          content: {application/json: {schema: {type: object, required: [key], properties: {key: &string {type: string}}}}}
        default: *problem

  /v1/deliveries:
    post:
      operationId: submit
      summary: Decide deliveries. Needs `submit`
      description: >-
        Each line that isn't blank gets a receipt, in order, once its decision is on disk. New decisions on held
        deliveries follow the receipt that moved them. A long body is answered while it arrives; if it fails midway,
        the last line is a problem and the connection is broken. Repeats are free, so send again what has no receipt.
      requestBody:
        content:
          application/x-ndjson: &lines {schema: {type: string, description: 'One `{"branch": …, "hop": …}` or bare JWS a line.'}}
          text/plain: *lines
      responses:
        "200":
          description: One `Receipt` a line. Quarantine and rejection are receipts too.
          content: {application/x-ndjson: {x-line-schema: {$ref: "#/components/schemas/Receipt"}}}
        default: *problem

  /v1/tenants:
    get:
      operationId: tenants
      summary: The token's tenants that have a log. Needs `read`
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: *string}}}
        default: *problem
  /v1/tenants/{tenant}/trails:
    get:
      operationId: trails
      summary: List or search trails. Needs `read`
      description: A trail is listed if, for each value that is given, one of its deliveries has it as it is recorded.
      parameters:
        - &tenant {$ref: "#/components/parameters/tenant"}
        - {name: task_id, in: query, schema: *string}
        - {name: context_id, in: query, schema: *string}
        - {name: trace, in: query, schema: *string, description: A trace id or a whole `traceparent`.}
        - {name: principal, in: query, schema: *string}
        - {name: agent, in: query, schema: *string}
        - {name: state, in: query, schema: *string, description: An event's `to`.}
        - {name: type, in: query, schema: *string}
        - {name: status, in: query, schema: &status {$ref: "#/components/schemas/Status"}}
        - &since {$ref: "#/components/parameters/since"}
        - &until {$ref: "#/components/parameters/until"}
        - {name: order, in: query, schema: {enum: [oldest, newest], default: oldest}}
        - &after {$ref: "#/components/parameters/after"}
        - &limit {$ref: "#/components/parameters/limit"}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: {$ref: "#/components/schemas/Trail"}}}}
        default: *problem
  /v1/tenants/{tenant}/trails/{trail}:
    get:
      operationId: trail
      summary: A trail's branches and statuses. Needs `read`
      description: A very large trail comes in parts, and its answer then has `part`.
      parameters:
        - *tenant
        - &trail {$ref: "#/components/parameters/trail"}
        - {name: part, in: query, schema: {type: integer, minimum: 1, default: 1}}
      responses:
        "200": {description: The trail., content: {application/json: {schema: {$ref: "#/components/schemas/Trail"}}}}
        default: *problem
  /v1/tenants/{tenant}/trails/{trail}/records:
    get:
      operationId: records
      summary: A trail's records in order, with their hops and events. Needs `read`
      parameters: [*tenant, *trail, *after, *limit]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: {$ref: "#/components/schemas/Record"}}}}
        default: *problem
  /v1/tenants/{tenant}/trails/{trail}/discard:
    post:
      operationId: discard
      summary: Take a held delivery off the quarantine list. Needs `admin`
      description: If its signature was checked, its doubt stays. Nothing can force an accept.
      parameters: [*tenant, *trail]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [number, reason]
              additionalProperties: false
              properties: {number: &count {type: integer, minimum: 0}, reason: {type: string, minLength: 1, maxLength: 512}}
      responses:
        "204": {description: It is recorded with the reason.}
        default: *problem
  /v1/tenants/{tenant}/quarantine:
    get:
      operationId: quarantine
      summary: The held deliveries, trail by trail; `limit` counts trails. Needs `read`
      parameters: [*tenant, *after, *limit]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: {$ref: "#/components/schemas/Held"}}}}
        default: *problem
  /v1/tenants/{tenant}/tasks/{task_id}:
    get:
      operationId: task
      summary: Each agent's A2A task with this id, replayed from the log. Needs `read`
      parameters: [*tenant, {name: task_id, in: path, required: true, schema: {type: string, minLength: 1}}]
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: {$ref: "#/components/schemas/Task"}}}}
        default: *problem
  /v1/tenants/{tenant}/findings:
    get:
      operationId: findings
      summary: Defects, bursts, stripped cards and the like, oldest first. Needs `read`
      description: Each call reads the tenant's whole log.
      parameters:
        - *tenant
        - {name: kind, in: query, schema: *string}
        - *since
        - *until
        - {name: creations, in: query, schema: &rate {type: string, examples: [20/1m]}, description: What counts as a burst.}
        - {name: cancellations, in: query, schema: *rate}
        - {name: auth_failures, in: query, schema: *rate}
        - *after
        - *limit
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: {$ref: "#/components/schemas/Finding"}}}}
        default: *problem
  /v1/tenants/{tenant}/decisions:
    get:
      operationId: follow
      summary: Follow decisions as they become durable. Needs `read`
      description: The first event is `open`. Each event's id is where to go on from, so a reconnection misses nothing.
      parameters:
        - *tenant
        - {name: from, in: query, schema: *count, description: "An index in the log; without it, from now on."}
        - {name: Last-Event-ID, in: header, schema: *count, description: Overrides `from`.}
      responses:
        "200":
          description: Server-sent events without end, each with a `Decided` as its data.
          content: {text/event-stream: {x-data-schema: {$ref: "#/components/schemas/Decided"}}}
        default: *problem

  /v1/tenants/{tenant}/checkpoint:
    get:
      operationId: checkpoint
      summary: The signed checkpoint of the tenant's log. Needs `read`
      parameters: [*tenant]
      responses: &checkpoint
        "200": {description: A C2SP signed note., content: {text/plain: *text}}
        default: *problem
  /v1/checkpoint:
    get:
      operationId: ownCheckpoint
      summary: The signed checkpoint of the instance's own log. Needs `read` in every tenant
      responses: *checkpoint
  /v1/tenants/{tenant}/proofs/inclusion/{index}:
    get:
      operationId: proveInclusion
      summary: Prove that a record is in the log. Needs `read`
      parameters: [*tenant, {name: index, in: path, required: true, schema: *count}]
      responses: &proof
        "200":
          description: A proof that `hopseal prove check` reads.
          content: {application/json: {schema: {$ref: "#/components/schemas/Proof"}}}
        default: *problem
  /v1/tenants/{tenant}/proofs/consistency:
    post:
      operationId: proveConsistency
      summary: Prove that the log has only grown since a saved checkpoint; 409 if it hasn't. Needs `read`
      parameters: [*tenant]
      requestBody: {required: true, content: {text/plain: *text}}
      responses: *proof
  /v1/tenants/{tenant}/bundle:
    get:
      operationId: bundle
      summary: An evidence bundle of the log, a trail or a period. Needs `read`
      parameters: [*tenant, {name: trail, in: query, schema: &hash {$ref: "#/components/schemas/Hash"}}, *since, *until]
      responses:
        "200": {description: A bundle that `hopseal verify` reads., content: {application/x-ndjson: {}}}
        default: *problem

  /v1/peering/heads:
    get:
      operationId: peeringHeads
      summary: The logs that the calling peer may read, with their checkpoints. Needs `peer`
      responses:
        "200":
          description: Each of `logs` is a tenant and its signed checkpoint.
          content: {application/json: {schema: {type: object, required: [endorsements, sight, logs]}}}
        default: *problem
  /v1/peering/pages:
    post:
      operationId: peeringPage
      summary: The next records of a log that the calling peer may see. Needs `peer`
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tenant, cursor, known_size]
              properties:
                tenant: *string
                known_size: *count
                cursor:
                  type: object
                  required: [next]
                  properties: {next: *count, within: {type: [array, "null"], items: *count, minItems: 2, maxItems: 2}}
      responses:
        "200": {description: A page in the postcard wire format., content: {application/octet-stream: {}}}
        default: *problem
  /v1/peering/add-checkpoint:
    post:
      operationId: addCheckpoint
      summary: Cosign a checkpoint of the calling peer's, as C2SP tlog-witness defines it. Needs `peer`
      requestBody: {required: true, content: {text/plain: *text}}
      responses:
        "200": {description: The cosignature's line., content: {text/plain: *text}}
        "409": {description: The size that was last cosigned., content: {text/x.tlog.size: *text}}
        default: *problem
  /v1/peers:
    get:
      operationId: peers
      summary: How far behind we are with each peer, and any that was caught. Needs `read` in every tenant
      responses:
        "200": {description: The peers., content: {application/json: {schema: {$ref: "#/components/schemas/Listing"}}}}
        default: *problem

  /v1/cluster:
    get:
      operationId: members
      summary: The processes that share the database, and the logs that each writes. Needs `read` in every tenant
      responses:
        "200": {description: The members., content: {application/json: {schema: {$ref: "#/components/schemas/Listing"}}}}
        default: *problem
  /v1/cluster/deliveries:
    post:
      operationId: forward
      summary: Decide what another server on the database passes on. Needs a token signed with the instance's own key
      requestBody: {required: true, content: {application/octet-stream: {}}}
      responses:
        "200": {description: Receipts in a form that is private to one release., content: {application/octet-stream: {}}}
        default: *problem

  /v1/trust:
    get:
      operationId: trust
      summary: The trust in force. Needs `read` in every tenant
      responses:
        "200": {description: A trust file., content: &trust {application/json: {schema: {$ref: "#/components/schemas/Trust"}}}}
        default: *problem
    put:
      operationId: setTrust
      summary: Replace the trust. Revoked keys stay revoked. A server with a trust file takes only revocations, and answers 409 to the rest. Needs `admin` in every tenant
      requestBody: {required: true, content: *trust}
      responses:
        "200":
          description: It is recorded, and held deliveries are decided again.
          content: {application/json: {schema: {type: object, properties: {agents: *count, redecided: *count}}}}
        default: *problem
  /v1/trust/revocations:
    post:
      operationId: revokeKey
      summary: Revoke an agent's key, also if the trust comes from a file. Needs `admin` in every tenant
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [agent, kid, since]
              additionalProperties: false
              properties:
                agent: *string
                kid: *string
                since: {type: string, description: "Since when the key may have been in other hands: RFC 3339, or a date."}
      responses: &redecided
        "200":
          description: It is recorded, and held deliveries are decided again.
          content: {application/json: {schema: {type: object, properties: {redecided: *count}}}}
        default: *problem
  /v1/trust/reinstatements:
    post:
      operationId: reinstateKey
      summary: Withdraw a revocation. A trust file that still has it revokes the key again. Needs `admin` in every tenant
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [agent, kid]
              additionalProperties: false
              properties: {agent: *string, kid: *string, reason: *string}
      responses: *redecided
  /v1/audit:
    get:
      operationId: audit
      summary: Who changed a token, a key or a peer, signed in or exported, oldest first. Needs `admin` in every tenant
      parameters:
        - {name: after, in: query, description: The `next` of the page before., schema: {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Listing"
                properties:
                  items:
                    items:
                      type: object
                      required: [index, observed, submitter, event]
                      properties: {index: *count, observed: *count, submitter: *string, event: {type: object}}
        default: *problem
  /v1/tokens:
    get:
      operationId: tokens
      summary: Every token, without its secret. Needs `admin` in every tenant
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Listing", properties: {items: {items: &token {$ref: "#/components/schemas/Token"}}}}
        default: *problem
    post:
      operationId: createToken
      summary: Make a token. Needs `admin` in every tenant
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [roles, tenants]
              additionalProperties: false
              properties:
                name: *string
                roles: &roles {type: array, items: {enum: [submit, read, peer, admin]}}
                tenants: &strings {type: array, items: *string}
                expires_in: {type: integer, minimum: 1, description: Seconds.}
      responses:
        "201": {description: "The token, with its secret as `token`.", content: {application/json: {schema: *token}}}
        default: *problem
  /v1/tokens/{id}:
    delete:
      operationId: revokeToken
      summary: Revoke the token with this id, or all with this name. Needs `admin` in every tenant
      parameters: [{name: id, in: path, required: true, schema: {type: string, minLength: 1}}]
      responses:
        "204": {description: It no longer works.}
        default: *problem

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "A token from `hopseal token create`, or the OIDC issuer's JWT."}
  parameters:
    tenant: {name: tenant, in: path, required: true, schema: {type: string, minLength: 1, maxLength: 128}}
    trail: {name: trail, in: path, required: true, schema: *hash}
    since: {name: since, in: query, schema: *string, description: "From this time on: RFC 3339, a date, or milliseconds."}
    until: {name: until, in: query, schema: *string, description: Before this time.}
    after: {name: after, in: query, schema: *string, description: The `next` of the page before.}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
  responses:
    Problem:
      description: A refusal or a failure. After 429 and 503, send the request again.
      headers: {Retry-After: {description: "Seconds, with 429 and 503.", schema: *count}}
      content:
        application/problem+json:
          schema:
            type: object
            required: [title, status, detail]
            properties: {type: *string, title: *string, status: *count, detail: *string}
  schemas:
    Hash: {type: string, pattern: "^[0-9a-f]{64}$"}
    Status: {enum: [empty, confirmed, provenance_unconfirmed, forked]}
    Listing:
      type: object
      required: [items, next]
      properties: {items: {type: array}, next: &optional {type: [string, "null"]}}
    Decision:
      type: object
      required: [verdict, reason, signature_checked]
      properties:
        verdict: {enum: [accept, quarantine, reject]}
        reason: {type: [string, "null"], description: "Null for a plain accept; otherwise such as `duplicate` or `replay`."}
        signature_checked: &boolean {type: boolean}
    Receipt:
      $ref: "#/components/schemas/Decision"
      required: [hash, trail, branch]
      properties:
        hash: *optional
        trail: *optional
        branch: *optional
        tenant: *string
        author: *string
        number: *count
        original: {type: string, description: "For a replay, the branch where the original is placed."}
        forks: *boolean
        digest: {type: string, description: "For a delivery that was refused on sight, all that the log keeps."}
        line: {type: integer, description: "Its line in the body, counted from 1."}
        redecided: {type: boolean, description: "Set, in place of `line`, on a new decision on a held delivery."}
        explanation: *string
    Decided:
      $ref: "#/components/schemas/Decision"
      required: [index, change, hash, tenant, trail, branch, author, number, observed, submitter]
      properties:
        index: *count
        change: &change {enum: [delivered, redecided, expired, discarded]}
        hash: *hash
        tenant: *string
        trail: *hash
        branch: *string
        author: *string
        number: *count
        observed: *count
        submitter: *string
    Delivery:
      $ref: "#/components/schemas/Decision"
      required: [hash, number, author, kid, first_seen, explanation]
      properties:
        hash: *hash
        number: *count
        author: *string
        kid: *string
        first_seen: *count
        original: *string
        dismissed: {enum: [expired, discarded]}
        explanation: *string
    Held:
      $ref: "#/components/schemas/Delivery"
      required: [tenant, trail, branch, expires]
      properties: {tenant: *string, trail: *hash, branch: *string, expires: *count}
    Trail:
      type: object
      required: [tenant, trail, status]
      oneOf: [{required: [branches]}, {required: [summary]}]
      properties:
        summary:
          description: In a listing, a very large trail has this in place of `branches`.
          type: object
          required: [parts, total]
          properties:
            parts: *count
            total: &total {type: object, required: [branches, accepted, held, rejected, dismissed]}
        part:
          description: Set if `branches` has only one part of a very large trail. Statuses speak for the whole trail.
          type: object
          required: [number, of, total]
          properties: {number: *count, of: *count, total: *total}
        tenant: *string
        trail: *hash
        status: *status
        empty_branches: *count
        removed: {type: integer, description: When retention removed it.}
        peers:
          description: The peers that share its tenant. A status speaks only of the evidence here.
          type: array
          items: {type: object, required: [name, last_heard, behind, caught]}
        branches:
          type: array
          items:
            type: object
            required: [branch, status, closed, hops, held, rejected]
            properties:
              branch: *string
              status: *status
              closed: *boolean
              opened_by: &hashes {type: array, items: *hash}
              entitled: *strings
              hops: *hashes
              held: &deliveries {type: array, items: {$ref: "#/components/schemas/Delivery"}}
              rejected: *deliveries
              dismissed: *deliveries
              doubts: *strings
    Record:
      type: object
      required: [number, index, observed, submitter, change]
      properties:
        number: *count
        index: {type: integer, description: "Its place in the log, for an inclusion proof."}
        observed: *count
        submitter: *string
        change: *change
        of: {type: integer, description: The number of the delivery that a later change is about.}
        hash: *hash
        branch: *string
        hop: {type: string, description: The compact JWS.}
        event: {type: object}
        verdict: *string
        reason: *optional
        signature_checked: *boolean
        remark: *string
    Task:
      type: object
      description: As `hopseal task --json` prints it.
      required: [task_id, tenant, agent, states, transitions, defects]
      properties: {task_id: *string, tenant: *string, agent: *string, states: *strings}
    Finding:
      type: object
      required: [at, kind, tenant, description]
      properties:
        at: *count
        kind: *string
        tenant: *string
        agent: *optional
        task_id: *optional
        principal: *optional
        description: *string
        hop: *optional
    Proof:
      type: object
      required: [checkpoint, endorsements, path]
      properties:
        checkpoint: *string
        endorsements: *strings
        path: *hashes
        index: *count
        leaf: *optional
        leaf_hash: *hash
        old: *string
    Trust:
      type: object
      required: [agents]
      properties:
        agents:
          type: array
          items:
            type: object
            required: [id, tenants, keys]
            properties: {id: *string, tenants: &tenants {anyOf: [*string, *strings]}, keys: {type: array, items: {type: object}}}
    Caller:
      type: object
      required: [name, roles, tenants, expires]
      properties: {name: *string, roles: *roles, tenants: *tenants, expires: &time {type: [integer, "null"]}}
    Token:
      $ref: "#/components/schemas/Caller"
      required: [id, created, revoked]
      properties: {id: *string, created: *count, revoked: *time, token: *string}
