-- What happens between the two backups of source.sql. The second copies book and loan_2024.
\set ON_ERROR_STOP on
DELETE FROM "Lending".loan WHERE due > '2025-04-01';
UPDATE reader SET name = 'Cy' WHERE name IS NULL;
INSERT INTO reader (name) VALUES ('Di');
