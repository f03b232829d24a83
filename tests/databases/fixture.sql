-- What tests/fixtures/format-1 is a backup of. Neither may change: every release must restore that backup to this.
\set ON_ERROR_STOP on
CREATE TYPE state AS ENUM ('open', 'paid');
CREATE TABLE customer (id serial PRIMARY KEY, name text NOT NULL);
CREATE TABLE invoice (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customer, state state);
CREATE TABLE unused (n int);
INSERT INTO customer (name) VALUES ('Größe'), (E'two\nlines'), ('\.');
INSERT INTO invoice (customer, state) SELECT 1 + i % 3, (enum_range(NULL::state))[1 + i % 2] FROM generate_series(1, 50) i;
CREATE MATERIALIZED VIEW owing AS SELECT customer, count(*) FROM invoice WHERE state = 'open' GROUP BY customer;
SELECT lo_from_bytea(70001, 'a large object') \g /dev/null
ALTER DATABASE :"DBNAME" SET work_mem = '9MB';
