CREATE TABLE IF NOT EXISTS accounts (
  id bigint PRIMARY KEY,
  balance bigint NOT NULL CHECK (balance >= 0)
);
CREATE TABLE IF NOT EXISTS transfers (
  id text PRIMARY KEY,
  payer bigint NOT NULL REFERENCES accounts,
  payee bigint NOT NULL REFERENCES accounts,
  amount bigint NOT NULL,
  made_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS transfers_by_payer ON transfers (payer, made_at);
INSERT INTO accounts SELECT generate_series(1, 4), 1000 ON CONFLICT DO NOTHING;
