-- Makes the three roles and an empty schema, and goes on as the schema's owner.
--
-- Roles belong to the whole server, so their names end in the database's: a right to one store is no right to another.
DO $$
DECLARE
    owner name := 'hopseal_owner_' || current_database();
    ingest name := 'hopseal_ingest_' || current_database();
    retention name := 'hopseal_retention_' || current_database();
    role name;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE EXCEPTION USING ERRCODE = 'HS000', MESSAGE = 'Hopseal needs PostgreSQL 14 or later';
    END IF;
    IF NOT has_database_privilege(current_database(), 'CREATE') THEN
        RAISE EXCEPTION USING ERRCODE = 'HS000', MESSAGE = format(
            'it has no schema "hopseal" yet, and the role %I may not create one; '
            'the first time, use the URL of the database''s owner or of a superuser', current_user);
    END IF;
    BEGIN
        FOREACH role IN ARRAY ARRAY[owner, ingest, retention] LOOP
            IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
                EXECUTE format('CREATE ROLE %I NOLOGIN', role);
            END IF;
            IF NOT pg_has_role(role, 'USAGE') THEN
                EXECUTE format('GRANT %I TO CURRENT_USER', role);
            END IF;
        END LOOP;
    EXCEPTION WHEN insufficient_privilege THEN
        RAISE EXCEPTION USING ERRCODE = 'HS000', MESSAGE = format(
            'the role %1$I may not create the roles that keep ingest from changing records; use the URL of a superuser '
            'or of an owner with CREATEROLE, or have an administrator run: '
            'CREATE ROLE %2$I ROLE %1$I; CREATE ROLE %3$I ROLE %1$I; CREATE ROLE %4$I ROLE %1$I;',
            current_user, owner, ingest, retention);
    END;
    EXECUTE format('CREATE SCHEMA hopseal AUTHORIZATION %I', owner);
    EXECUTE format('SET LOCAL ROLE %I', owner);
END $$;
