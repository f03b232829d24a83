-- One of each kind of object, most of them named in another's definition, for migrations that run during a backup.
CREATE EXTENSION citext;
CREATE SCHEMA lib;
CREATE SCHEMA spare;
CREATE TYPE lib.mood AS ENUM ('sad', 'glad');
CREATE TYPE lib.pair AS (a int, b text);
CREATE TYPE lib.span AS RANGE (subtype = int8);
CREATE DOMAIN lib.positive AS int CONSTRAINT above_zero CHECK (VALUE > 0);
CREATE COLLATION lib.bytes (locale = 'C');
CREATE SEQUENCE lib.numbers;
CREATE TEXT SEARCH DICTIONARY lib.words (template = simple);
CREATE TEXT SEARCH CONFIGURATION lib.search (parser = default);
ALTER TEXT SEARCH CONFIGURATION lib.search ADD MAPPING FOR asciiword WITH lib.words;

CREATE FUNCTION lib.twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
CREATE FUNCTION lib.alike(int, int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 = $2';
CREATE FUNCTION lib.unused(n int DEFAULT 1) RETURNS int LANGUAGE sql AS 'SELECT n';
CREATE FUNCTION lib.stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE FUNCTION lib.rank(lib.mood) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE PROCEDURE lib.tidy(days int) LANGUAGE sql AS 'SELECT days';
CREATE AGGREGATE lib.total(int) (sfunc = int4pl, stype = int);
CREATE OPERATOR lib.=== (function = lib.alike, leftarg = int, rightarg = int);
CREATE CAST (lib.mood AS int) WITH FUNCTION lib.rank;

CREATE TABLE customers (
  id int PRIMARY KEY DEFAULT nextval('lib.numbers'), name text COLLATE lib.bytes, email citext,
  mood lib.mood DEFAULT 'sad', age lib.positive CONSTRAINT sane CHECK (lib.twice(age) < 300), pair lib.pair, stay lib.span
);
INSERT INTO customers (name, age, pair) VALUES ('Ada', 36, (1, 'x')), ('Bo', 7, NULL);
CREATE INDEX by_name ON customers (name);
COMMENT ON INDEX by_name IS 'for the help desk';
CREATE INDEX by_words ON customers USING gin (to_tsvector('lib.search', name));
CREATE STATISTICS related ON name, age FROM customers;
CREATE TRIGGER stamp BEFORE INSERT ON customers FOR EACH ROW EXECUTE FUNCTION lib.stamp();
CREATE POLICY adults ON customers TO clerk USING (age OPERATOR(lib.===) 18);
GRANT UPDATE ON customers TO clerk;

CREATE TABLE orders (id int, customer int REFERENCES customers) PARTITION BY LIST (id);
CREATE TABLE orders_1 PARTITION OF orders FOR VALUES IN (1);
INSERT INTO orders VALUES (1, 1);
CREATE TABLE notes (body text);
INSERT INTO notes VALUES ('first');
CREATE RULE frozen AS ON DELETE TO notes DO INSTEAD NOTHING;

CREATE VIEW ages AS SELECT id, age FROM customers;
CREATE VIEW summary AS SELECT lib.total(age) AS years FROM ages;
CREATE MATERIALIZED VIEW moods AS SELECT id, name, mood FROM customers;
CREATE UNIQUE INDEX moods_id ON moods (id);

CREATE FOREIGN DATA WRAPPER wrapper;
CREATE SERVER far FOREIGN DATA WRAPPER wrapper;
CREATE FOREIGN TABLE remote (n int) SERVER far;
CREATE VIEW near AS SELECT n FROM remote;

-- Its values print as the present names of other objects.
CREATE TABLE jobs (task regproc, source regclass);
INSERT INTO jobs VALUES ('lib.twice', 'ages');

SELECT lo_from_bytea(7, 'large');
GRANT SELECT ON LARGE OBJECT 7 TO clerk, reader;
GRANT USAGE ON SCHEMA lib TO reader;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
GRANT SELECT ON SEQUENCE lib.numbers TO reader;
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
