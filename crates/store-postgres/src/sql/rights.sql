-- Ingest may read the tables. Otherwise the two roles may only call their own writes.
--
-- Each write gets a procedure that calls its function and commits. The server would otherwise commit only after it had
-- sent the answer and read the client's next message, and a client frozen just then would keep its locks.
DO $$
DECLARE
    about hopseal.about := (SELECT a FROM hopseal.about a);
    write record;
BEGIN
    FOR write IN
        SELECT oid::regprocedure AS function, proname, substr(proname, length('apply_') + 1) AS name,
            nullif(pg_get_function_arguments(oid), '') AS parameters, array_to_string(proargnames, ', ') AS arguments,
            nullif(pg_get_function_result(oid), 'void') AS result
        FROM pg_proc WHERE pronamespace = 'hopseal'::regnamespace AND starts_with(proname, 'apply_')
    LOOP
        EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp', write.function);
        EXECUTE format(
            'CREATE PROCEDURE hopseal.%I(%s) LANGUAGE plpgsql AS $body$ BEGIN %s hopseal.%I(%s); COMMIT; END $body$',
            write.name, concat_ws(', ', write.parameters, 'OUT answer ' || write.result),
            CASE WHEN write.result IS NULL THEN 'PERFORM' ELSE 'answer :=' END, write.proname, write.arguments);
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s, hopseal.%I TO %I', write.function, write.name,
            CASE WHEN write.name IN ('repack', 'rewrite') THEN about.retention_role ELSE about.ingest_role END);
    END LOOP;
    EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA hopseal TO %I', about.ingest_role);
END $$;

REVOKE ALL ON ALL ROUTINES IN SCHEMA hopseal FROM PUBLIC;
GRANT USAGE ON SCHEMA hopseal TO PUBLIC;
GRANT SELECT ON hopseal.about TO PUBLIC;
