# The routes that are no operations. src/routes/openapi.rs adds the rest, and every schema.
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

  /v1/deliveries:
    post:
      operationId: submit
      summary: Decide deliveries. Needs `submit`
      description: >-
        Each line that isn't blank gets a receipt, in order, once its decision is on disk. New decisions on held
        deliveries follow the receipt that moved them. A long body is answered while it arrives; if it fails midway,
        the last line is a problem and the connection is broken. Repeats are free, so send again what has no receipt.
      parameters:
        - {name: explain, in: query, schema: {type: boolean}, description: "Explain every decision, plain accepts too."}
        - {name: tenant, in: query, schema: {type: array, items: {type: string}}, description: Refuse the hops of every other tenant.}
      requestBody:
        content:
          application/x-ndjson: &lines {schema: {type: string, description: 'One `{"branch": …, "hop": …}` or bare JWS a line.'}}
          text/plain: *lines
      responses:
        "200":
          description: One `Receipt` a line. Quarantine and rejection are receipts too.
          content: {application/x-ndjson: {x-line-schema: {$ref: "#/components/schemas/Receipt"}}}
        default: *problem

  /v1/tenants/{tenant}/decisions:
    get:
      operationId: follow
      summary: Follow decisions as they become durable. Needs `read`
      description: >-
        The first event is `open`. Each event's id is where to go on from, so a reconnection misses nothing. After a
        failure the last event is `problem`.
      parameters:
        - {name: tenant, in: path, required: true, schema: {type: string, minLength: 1, maxLength: 128}}
        - {name: from, in: query, schema: &count {type: integer, minimum: 0}, description: "An index in the log; without it, from now on."}
        - {name: Last-Event-ID, in: header, schema: *count, description: Overrides `from`.}
      responses:
        "200":
          description: Server-sent events without end, each with a `Decided` as its data.
          content: {text/event-stream: {x-data-schema: {$ref: "#/components/schemas/Decided"}}}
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
                tenant: {type: string}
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
  /v1/cluster/deliveries:
    post:
      operationId: forward
      summary: Decide what another server on the database passes on. Needs a token signed with the instance's own key
      requestBody: {required: true, content: {application/octet-stream: {}}}
      responses:
        "200": {description: Receipts in a form that is private to one release., content: {application/octet-stream: {}}}
        default: *problem

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "A token from `hopseal token create`, or the OIDC issuer's JWT."}
  responses:
    Problem:
      description: A refusal or a failure. After 429 and 503, send the request again.
      headers: {Retry-After: {description: "Seconds, with 429 and 503.", schema: *count}}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
