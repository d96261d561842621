-- The fence of lock_runtime::postgres. This is safe to run again, also from several sessions at
-- once. Any role but the one that runs it also needs:
--
--   GRANT USAGE ON SCHEMA business_lock TO app;
--   GRANT EXECUTE ON PROCEDURE business_lock.fence TO app;
DO $schema$
BEGIN
  -- IF NOT EXISTS fails when two sessions race. The number is "bus_lock" in ASCII.
  PERFORM pg_catalog.pg_advisory_xact_lock(7094703641670411115);

  -- CREATE INDEX IF NOT EXISTS would wait for every fenced transaction, and hold up new ones.
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_tables
                 WHERE schemaname = 'business_lock' AND tablename = 'fences') THEN
    IF pg_catalog.to_regnamespace('business_lock') IS NULL THEN
      CREATE SCHEMA business_lock;
    END IF;
    CREATE TABLE IF NOT EXISTS business_lock.fences (
      -- The SHA-256 of the whole key, which may be too long for an index.
      key bytea PRIMARY KEY,
      -- The least token that a holder in each mode needs.
      least_exclusive bigint NOT NULL,
      least_shared bigint NOT NULL,
      least_permit bigint NOT NULL,
      -- Only a day, so that most updates leave the indexes alone.
      used_on date NOT NULL
    );
    CREATE INDEX IF NOT EXISTS fences_used_on ON business_lock.fences (used_on);
  END IF;

  CREATE OR REPLACE PROCEDURE business_lock.fence(
    hex_keys text[], tokens bigint[], modes text[], idle_ms integer
  ) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $fence$
  DECLARE
    today CONSTANT date := (now() AT TIME ZONE 'UTC')::date;
    setting text;
    held record;
  BEGIN
    -- Ends this transaction if its client freezes. The second is for one with an unread result.
    FOREACH setting IN ARRAY ARRAY['idle_in_transaction_session_timeout', 'tcp_user_timeout'] LOOP
      -- A stricter limit stays. A bare number is in milliseconds, and 0 is no limit.
      IF regexp_replace(current_setting(setting), '(\d)$', '\1ms')::interval
          NOT BETWEEN interval '1ms' AND idle_ms * interval '1ms' THEN
        PERFORM set_config(setting, idle_ms::text, true);
      END IF;
    END LOOP;

    -- In one order, so that fences cannot deadlock. Each row stays locked until the transaction
    -- ends, so a later holder waits for this one and then sees all that it wrote.
    FOR held IN
      SELECT decode(hex_key, 'hex') AS key, token, mode
      FROM unnest(hex_keys, tokens, modes) AS given (hex_key, token, mode)
      ORDER BY key, token DESC
    LOOP
      IF held.token IS NULL THEN
        RAISE 'fenced off: the lease on % is lost, released or degraded',
          to_json(encode(held.key, 'escape')) USING ERRCODE = 'LK001';
      END IF;
      -- A holder shuts out the earlier ones that cannot have been beside it when it was granted.
      -- For a sole permit that is all of them, although later permits may join it.
      INSERT INTO business_lock.fences AS fence VALUES (
        sha256(held.key),
        held.token,
        CASE held.mode WHEN 'shared' THEN 0 ELSE held.token END,
        CASE held.mode WHEN 'permit' THEN 0 ELSE held.token END,
        today
      )
      ON CONFLICT (key) DO UPDATE SET
        least_exclusive = greatest(fence.least_exclusive, excluded.least_exclusive),
        least_shared = greatest(fence.least_shared, excluded.least_shared),
        least_permit = greatest(fence.least_permit, excluded.least_permit),
        used_on = today
      WHERE held.token >= CASE held.mode
        WHEN 'exclusive' THEN fence.least_exclusive
        WHEN 'shared' THEN fence.least_shared
        WHEN 'permit' THEN fence.least_permit
        WHEN 'sole_permit' THEN fence.least_permit
      END;
      IF NOT FOUND THEN
        RAISE 'fenced off: a later holder of % has committed',
          to_json(encode(held.key, 'escape')) USING ERRCODE = 'LK001';
      END IF;
    END LOOP;

    -- Once in 64 keys, deletes rows that were idle for a week, many more than 64 keys can add.
    -- Two sweeps at once would fail each other under SERIALIZABLE.
    IF random() * 64 < cardinality(hex_keys) THEN
      IF pg_try_advisory_xact_lock(7094703641670411116) THEN
        BEGIN
          DELETE FROM business_lock.fences WHERE key = ANY (ARRAY(
            SELECT key FROM business_lock.fences WHERE used_on < today - 7 ORDER BY used_on
            LIMIT 1000 + cardinality(hex_keys) FOR UPDATE SKIP LOCKED
          ));
        EXCEPTION WHEN serialization_failure THEN
          -- One of them was used or swept since this transaction's snapshot.
          NULL;
        END;
      END IF;
    END IF;
  END
  $fence$;

  -- Whoever can call it can shut out a key's holders.
  REVOKE ALL ON PROCEDURE business_lock.fence(text[], bigint[], text[], integer) FROM PUBLIC;
END
$schema$;
