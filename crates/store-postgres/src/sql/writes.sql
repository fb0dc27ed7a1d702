-- Every way to change the tables. rights.sql makes each `apply_` function run as the owner, and gives it a procedure.
--
-- A function locks any large table before any log's row, and rows in order of name. So writers can't deadlock, and
-- one that waits for `reclaim` holds up no claim. In lists, an "owner" is a log's position among `names`.

CREATE FUNCTION hopseal.require_durability() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    setting text;
BEGIN
    FOREACH setting IN ARRAY ARRAY['synchronous_commit', 'fsync'] LOOP
        IF current_setting(setting) = 'off' THEN
            RAISE EXCEPTION USING ERRCODE = 'HS000', MESSAGE = format(
                '%s is off, so a crash could lose what was acknowledged; nothing is written until it is on', setting);
        END IF;
    END LOOP;
    PERFORM hopseal.require_standby();
END $$;

-- The client puts these into words: `place` says which item of its list is at fault.
CREATE FUNCTION hopseal.refuse(code text, reason text, place bigint, len bigint DEFAULT 0) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = code, MESSAGE = reason, DETAIL = place || ' ' || len;
END $$;

-- Locks a log's row, if `claimed` is its latest epoch.
CREATE FUNCTION hopseal.hold(wanted bytea, claimed bigint, place bigint, OUT id bigint, OUT len bigint)
LANGUAGE plpgsql AS $$
DECLARE
    latest bigint;
BEGIN
    SELECT l.id, l.len, l.epoch INTO id, len, latest FROM hopseal.logs l WHERE l.name = wanted FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM hopseal.refuse('HS001', 'the log was never claimed', place);
    ELSIF latest IS DISTINCT FROM claimed THEN
        PERFORM hopseal.refuse('HS002', 'another writer has claimed the log', place);
    END IF;
END $$;

CREATE FUNCTION hopseal.apply_claim(names bytea[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    epochs bigint[] := array_fill(0, ARRAY[cardinality(names)]);
    item record;
    given bigint;
BEGIN
    PERFORM hopseal.require_durability();
    FOR item IN SELECT * FROM unnest(names) WITH ORDINALITY AS t(name, place) ORDER BY name, place LOOP
        INSERT INTO hopseal.logs AS l (name) VALUES (item.name)
        ON CONFLICT (name) DO UPDATE SET epoch = l.epoch + 1 RETURNING l.epoch INTO given;
        epochs[item.place] := given;
    END LOOP;
    RETURN epochs;
END $$;

-- Works out each block's place itself, so that no caller can put one among the records that a log has.
CREATE FUNCTION hopseal.apply_append(
    names bytea[], epochs bigint[], lens bigint[], checkpoints bytea[],
    block_owners integer[], counts bigint[], blocks bytea[],
    node_owners integer[], heights smallint[], indexes bigint[], hashes bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := array_fill(0, ARRAY[cardinality(names)]);
    ends bigint[] := lens;
    lasts bigint[] := '{}';
    owner integer;
    item record;
    held record;
BEGIN
    PERFORM hopseal.require_durability();
    FOR i IN 1 .. cardinality(counts) LOOP
        owner := block_owners[i];
        IF (counts[i] > 0 AND owner BETWEEN 1 AND cardinality(names)) IS NOT TRUE THEN
            RAISE EXCEPTION 'a block needs a log, and one or more records';
        END IF;
        ends[owner] := ends[owner] + counts[i];
        lasts[i] := ends[owner] - 1;
    END LOOP;
    IF EXISTS (
        SELECT FROM unnest(node_owners, heights, indexes) AS n(log, height, index)
        WHERE (n.log BETWEEN 1 AND cardinality(names) AND height BETWEEN 0 AND 62
            AND index >= lens[n.log] >> height AND index < ends[n.log] >> height) IS NOT TRUE
    ) THEN
        RAISE EXCEPTION 'the records appended don''t complete a node';
    END IF;

    LOCK hopseal.blocks IN ROW EXCLUSIVE MODE;
    FOR item IN
        SELECT * FROM unnest(names, checkpoints) WITH ORDINALITY AS t(name, checkpoint, place) ORDER BY name
    LOOP
        held := hopseal.hold(item.name, epochs[item.place], item.place);
        IF held.len IS DISTINCT FROM lens[item.place] THEN
            PERFORM hopseal.refuse('HS003', 'the log has another length', item.place, held.len);
        END IF;
        ids[item.place] := held.id;
        UPDATE hopseal.logs SET len = ends[item.place], checkpoint = item.checkpoint WHERE name = item.name;
    END LOOP;
    -- In a select list, unlike a FROM clause, `unnest` makes no copy of its rows.
    INSERT INTO hopseal.blocks
    SELECT ids[block_owners[i]], lasts[i], counts[i], bytes
    FROM (SELECT generate_series(1, cardinality(counts)), unnest(blocks)) AS b(i, bytes);
    INSERT INTO hopseal.nodes SELECT ids[unnest(node_owners)], unnest(heights), unnest(indexes), unnest(hashes);
END $$;

CREATE FUNCTION hopseal.apply_index_write(
    names bytea[], epochs bigint[], uptos bigint[],
    put_owners integer[], put_keys bytea[], put_values bytea[],
    removed_owners integer[], removed_keys bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(names)]);
    item record;
    held record;
BEGIN
    PERFORM hopseal.require_durability();
    LOCK hopseal.index_entries IN ROW EXCLUSIVE MODE;
    FOR item IN SELECT * FROM unnest(names, uptos) WITH ORDINALITY AS t(name, upto, place) ORDER BY name LOOP
        held := hopseal.hold(item.name, epochs[item.place], item.place);
        IF item.upto NOT BETWEEN 0 AND held.len THEN
            PERFORM hopseal.refuse('HS004', 'the index can''t be ahead of the log', item.place, held.len);
        END IF;
        ids[item.place] := held.id;
        UPDATE hopseal.logs SET indexed = item.upto WHERE name = item.name;
    END LOOP;
    INSERT INTO hopseal.index_entries SELECT ids[unnest(put_owners)], unnest(put_keys), unnest(put_values)
    ON CONFLICT (log, key) DO UPDATE SET value = excluded.value;
    FOR item IN SELECT ids[unnest(removed_owners)] AS log, unnest(removed_keys) AS key LOOP
        DELETE FROM hopseal.index_entries WHERE log = item.log AND key = item.key;
    END LOOP;
END $$;

CREATE FUNCTION hopseal.apply_index_clear(wanted bytea, claimed bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    PERFORM hopseal.require_durability();
    LOCK hopseal.index_entries IN ROW EXCLUSIVE MODE;
    held := hopseal.hold(wanted, claimed, 1);
    UPDATE hopseal.logs SET indexed = 0 WHERE name = wanted;
    DELETE FROM hopseal.index_entries WHERE log = held.id;
END $$;

CREATE FUNCTION hopseal.apply_swap(wanted bytea, expected bytea, new bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hopseal.require_durability();
    IF expected IS NULL AND new IS NULL THEN
        RETURN NOT EXISTS (SELECT FROM hopseal.state WHERE key = wanted);
    ELSIF expected IS NULL THEN
        INSERT INTO hopseal.state VALUES (wanted, new) ON CONFLICT DO NOTHING;
    ELSIF new IS NULL THEN
        DELETE FROM hopseal.state WHERE key = wanted AND value = expected;
    ELSE
        UPDATE hopseal.state SET value = new WHERE key = wanted AND value = expected;
    END IF;
    RETURN FOUND;
END $$;

-- Reserves an empty store for a copy, and says whether it was empty.
CREATE FUNCTION hopseal.apply_begin_copy() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hopseal.require_durability();
    UPDATE hopseal.about SET copying = true
    WHERE NOT copying AND NOT EXISTS (SELECT FROM hopseal.logs) AND NOT EXISTS (SELECT FROM hopseal.state);
    RETURN FOUND;
END $$;

CREATE FUNCTION hopseal.apply_finish_copy() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM hopseal.require_durability();
    UPDATE hopseal.about SET copying = false;
END $$;

CREATE FUNCTION hopseal.apply_repack(wanted bytea, claimed bigint, firsts bigint[], counts bigint[], blocks bytea[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    item record;
    held record;
BEGIN
    PERFORM hopseal.require_durability();
    LOCK hopseal.blocks IN ROW EXCLUSIVE MODE;
    held := hopseal.hold(wanted, claimed, 1);
    FOR item IN SELECT * FROM unnest(firsts, counts, blocks) WITH ORDINALITY AS t(first, count, bytes, place) LOOP
        UPDATE hopseal.blocks SET bytes = item.bytes
        WHERE log = held.id AND last = item.first + item.count - 1 AND count = item.count;
        IF NOT FOUND THEN
            PERFORM hopseal.refuse('HS005', 'the log has no such block', item.place);
        END IF;
    END LOOP;
END $$;

-- Writes a table's live rows to new files. VACUUM would leave the bytes of dead rows in their pages, and only a
-- table's owner may run it. Others queue behind the wait for the lock, so that is short; false means it ran out.
CREATE FUNCTION hopseal.apply_rewrite(part text) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM hopseal.require_durability();
    CASE part
        WHEN 'blocks' THEN CLUSTER hopseal.blocks USING blocks_pkey;
        WHEN 'index_entries' THEN CLUSTER hopseal.index_entries USING index_entries_pkey;
        ELSE NULL;
    END CASE;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;
