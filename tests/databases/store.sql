-- A table with all that can hang on one, for restores of a part.
CREATE EXTENSION citext;
CREATE EXTENSION hstore;
CREATE ROLE clerk;
CREATE ROLE auditor;
CREATE TYPE state AS ENUM ('new', 'paid');
CREATE TYPE unused AS ENUM ();
CREATE SCHEMA sales AUTHORIZATION clerk;
CREATE TABLE customers (id serial PRIMARY KEY, tags hstore);
INSERT INTO customers SELECT FROM generate_series(1, 20);
ALTER TABLE customers OWNER TO auditor;

CREATE TABLE sales.orders (
  id serial, year int, customer int REFERENCES customers, email citext, state state DEFAULT 'new',
  net numeric(8, 2) CHECK (net > 0), gross numeric GENERATED ALWAYS AS (net * 2) STORED, PRIMARY KEY (id, year)
) PARTITION BY LIST (year);
CREATE TABLE sales.orders_1 PARTITION OF sales.orders FOR VALUES IN (1);
CREATE TABLE sales.orders_2 PARTITION OF sales.orders FOR VALUES IN (2);
INSERT INTO sales.orders (year, customer, email, net) SELECT 1 + i % 2, 1 + i % 20, i || '@Example.com', i FROM generate_series(1, 100) i;
CREATE INDEX by_email ON sales.orders (email);
COMMENT ON INDEX sales.by_email IS 'for the help desk';
CREATE FUNCTION sales.stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.state := 'paid'; RETURN NEW; END $$;
CREATE TRIGGER stamp BEFORE INSERT ON sales.orders FOR EACH ROW EXECUTE FUNCTION sales.stamp();
ALTER TABLE sales.orders OWNER TO clerk, ENABLE ROW LEVEL SECURITY;
CREATE POLICY paid ON sales.orders USING (state = 'paid');
GRANT SELECT ON sales.orders TO PUBLIC;

CREATE TABLE refunds (id int GENERATED ALWAYS AS IDENTITY, "order" int, year int, FOREIGN KEY ("order", year) REFERENCES sales.orders);
INSERT INTO refunds ("order", year) VALUES (2, 1);
CREATE VIEW sales.totals AS SELECT year, sum(net) FROM sales.orders GROUP BY year;
CREATE MATERIALIZED VIEW buyers AS SELECT c.id, count(*) FROM customers c JOIN sales.orders o ON o.customer = c.id GROUP BY c.id;
