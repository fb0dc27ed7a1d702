-- The body of hopseal.require_standby. schema.rs also runs it alone, where the schema lacks that function.
BEGIN
    IF current_setting('synchronous_commit') = 'local' AND current_setting('synchronous_standby_names') <> '' THEN
        RAISE EXCEPTION USING ERRCODE = 'HS000', MESSAGE =
            'synchronous_commit is local, so commits skip synchronous_standby_names and a failover could lose what '
            'was acknowledged; nothing is written until synchronous_commit is on, or no standby is named';
    END IF;
END
