-- A database with a marker in every kind of column. personal.mask.yaml has its rules.
-- The markers are MARKER in either case, the number 7357, and the day 1987-06-05.
\set ON_ERROR_STOP on
CREATE EXTENSION citext;
CREATE EXTENSION postgres_fdw;
CREATE DOMAIN address AS varchar(80) NOT NULL CHECK (VALUE LIKE '%@%');
CREATE DOMAIN phones AS text[];
CREATE TYPE plan AS ENUM ('free', 'paid');
CREATE TYPE place AS (street text, floor int);

CREATE TABLE people (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email address UNIQUE,
    login citext NOT NULL UNIQUE,
    "Full Name" varchar(40),
    shouted text GENERATED ALWAYS AS (upper("Full Name")) STORED,
    code char(40),
    phone text,
    tax_number bigint UNIQUE,
    salary numeric(12, 2),
    born date,
    seen_at timestamptz,
    device uuid,
    photo bytea,
    ip inet,
    aliases text[],
    phone_lists phones[],
    profile jsonb,
    raw json,
    home place,
    search tsvector NOT NULL,
    card xml,
    plan plan NOT NULL,
    state text CHECK (state IN ('new', 'old')),
    left_at timestamp,
    note text
);
CREATE UNIQUE INDEX ON people (lower(email)) WHERE left_at IS NULL;
CREATE UNIQUE INDEX ON people (id, "Full Name");
CREATE INDEX ON people USING gin (profile);

INSERT INTO people (email, login, "Full Name", code, phone, tax_number, salary, born, seen_at, device, photo, ip,
                    aliases, phone_lists, profile, raw, home, search, card, plan, state, note)
SELECT 'marker' || i || '@example.com', 'Marker' || i, 'MARKER Zoë', 'MARKER', E'MARKER\t735773577357\n\\',
       735773577357000 + i, 73577357.73, '1987-06-05', '1987-06-05 12:00Z', '73577357-7357-7357-7357-735773577357',
       'MARKER', '73.57.73.57', ARRAY[['MARKER "x"', NULL], ['NULL', E'MARKER\\']],
       ARRAY['{MARKER1,NULL}'::phones], jsonb_build_object('theme', 'dark', 'MARKER', 1, 'note', 'MARKER',
           'contacts', jsonb_build_array(jsonb_build_object('email', 'marker' || i || '@example.com'))),
       E'{"a":\t"MARKER"}', ROW('MARKER', 1)::place, 'MARKER', '<a>MARKER</a>', 'paid', 'new', repeat('MARKER ', 2000)
FROM generate_series(1, 50) i;
INSERT INTO people (email, login, search, plan) VALUES ('marker@example.com', 'marker', '', 'free');

CREATE TABLE orders (id int, login citext REFERENCES people (login), ship_to text, total numeric)
    PARTITION BY RANGE (id);
CREATE TABLE orders_low PARTITION OF orders FOR VALUES FROM (0) TO (10);
-- Its columns are in another order.
CREATE TABLE a_high (ship_to text, total numeric, login citext, id int);
ALTER TABLE orders ATTACH PARTITION a_high DEFAULT;
ALTER TABLE orders ADD PRIMARY KEY (id);
INSERT INTO orders SELECT i, 'MARKER' || i, 'MARKER Street', i FROM generate_series(1, 20) i;

CREATE TABLE contacts (id int PRIMARY KEY, name text);
CREATE TABLE suppliers (iban text) INHERITS (contacts);
INSERT INTO contacts VALUES (1, 'MARKER');
INSERT INTO suppliers VALUES (2, 'MARKER', 'MARKER735773577357');
CREATE TABLE places OF place (floor NOT NULL);
INSERT INTO places VALUES ('MARKER', 1);
CREATE TABLE audit_log (person int REFERENCES people, line text);
INSERT INTO audit_log VALUES (1, 'MARKER');

CREATE MATERIALIZED VIEW mailing AS SELECT email, shouted FROM people;
CREATE SERVER elsewhere FOREIGN DATA WRAPPER postgres_fdw;
CREATE USER MAPPING FOR PUBLIC SERVER elsewhere OPTIONS (user 'app', password 'MARKER');
SET client_min_messages = error;
CREATE SUBSCRIPTION feed CONNECTION 'host=127.0.0.1 password=MARKER' PUBLICATION all_of_it
    WITH (connect = false, slot_name = NONE);
SELECT lo_from_bytea(0, 'MARKER');
ANALYZE;
