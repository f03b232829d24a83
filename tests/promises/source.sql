-- The backups in tests/fixtures/release-* are of this script and then changes.sql.
-- Neither script may change: every release must restore those backups to what they make.
\set ON_ERROR_STOP on
CREATE ROLE librarian;
CREATE SCHEMA "Lending" AUTHORIZATION librarian;
CREATE TYPE binding AS ENUM ('cloth', 'paper');
CREATE TABLE book (
    id serial PRIMARY KEY,
    title text NOT NULL,
    binding binding,
    details jsonb,
    cover bytea
);
CREATE TABLE "Lending".loan (book int REFERENCES book, due date NOT NULL) PARTITION BY RANGE (due);
CREATE TABLE "Lending".loan_2024 PARTITION OF "Lending".loan
    FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
CREATE TABLE "Lending".loan_2025 PARTITION OF "Lending".loan
    FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
CREATE TABLE reader (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text);
CREATE TABLE unused (n int);
CREATE INDEX ON "Lending".loan (due);
CREATE VIEW lent AS SELECT title, due FROM book JOIN "Lending".loan ON loan.book = book.id;
GRANT SELECT ON book TO librarian;

INSERT INTO book (title, binding, details, cover)
SELECT 'Volume ' || i, 'paper', jsonb_build_object('pages', i), int4send(i)
FROM generate_series(1, 200) i;
INSERT INTO book (title) VALUES ('Größe'), (E'two\nlines'), ('\.');
INSERT INTO "Lending".loan SELECT i, date '2024-10-01' + i FROM generate_series(1, 200) i;
INSERT INTO reader (name) VALUES ('Ada'), ('Bo'), (NULL);
SELECT lo_from_bytea(70001, 'a large object') \g /dev/null
ALTER DATABASE :"DBNAME" SET work_mem = '9MB';
