-- One row, which anyone may read: it tells a new connection which role to take.
CREATE TABLE hopseal.about (
    version integer NOT NULL DEFAULT 1,
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    ingest_role name NOT NULL DEFAULT 'hopseal_ingest_' || current_database(),
    retention_role name NOT NULL DEFAULT 'hopseal_retention_' || current_database(),
    copying boolean NOT NULL DEFAULT false
);
INSERT INTO hopseal.about DEFAULT VALUES;

-- Half-empty pages let a head be updated without touching an index.
CREATE TABLE hopseal.logs (
    name bytea PRIMARY KEY,
    id bigint GENERATED ALWAYS AS IDENTITY,
    epoch bigint NOT NULL DEFAULT 1,
    len bigint NOT NULL DEFAULT 0,
    indexed bigint NOT NULL DEFAULT 0,
    checkpoint bytea NOT NULL DEFAULT ''
) WITH (fillfactor = 50);

-- Filed under its last record, a block is the first that a scan from any of its records meets.
CREATE TABLE hopseal.blocks (
    log bigint,
    last bigint,
    count bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (log, last)
);

CREATE TABLE hopseal.nodes (
    log bigint,
    height smallint,
    index bigint,
    hash bytea NOT NULL CHECK (length(hash) = 32),
    PRIMARY KEY (log, height, index)
);

CREATE TABLE hopseal.index_entries (
    log bigint,
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (log, key)
);

CREATE TABLE hopseal.state (
    key bytea PRIMARY KEY,
    value bytea NOT NULL
) WITH (fillfactor = 50);

-- Blocks come compressed. And the planner's statistics would keep samples of what retention has removed.
ALTER TABLE hopseal.blocks ALTER bytes SET STORAGE EXTERNAL, ALTER bytes SET STATISTICS 0;
ALTER TABLE hopseal.index_entries ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;
