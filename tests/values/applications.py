"""Schemas in the style of a CMS, a wiki and a web framework, with the oddities that such schemas have."""

LONG = "n" * 62
_WIDE_TYPES = ["varchar(40)", "integer", "varchar(60)", "varchar(255)", "varchar(4000)"]
WIDE = ", ".join(f"c{at} {_WIDE_TYPES[at % 5]}" for at in range(200))

MYSQL = f"""
SET sql_mode = '';
CREATE TABLE accounts (
  id bigint unsigned NOT NULL AUTO_INCREMENT PRIMARY KEY,
  login varchar(60) NOT NULL COMMENT 'it''s \\\\ unique',
  role varchar(20) NOT NULL DEFAULT 'it''s \\\\ me',
  score int NOT NULL DEFAULT '-1',
  active tinyint(1) NOT NULL DEFAULT 1,
  model varbinary(32) NOT NULL DEFAULT 'wiki',
  created timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
  UNIQUE KEY login (login), CONSTRAINT sane CHECK (score >= -1)
) COMMENT='People' DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_520_ci;
CREATE TABLE posts (
  ID bigint(20) unsigned NOT NULL AUTO_INCREMENT, author bigint(20) unsigned NOT NULL DEFAULT '0',
  posted datetime NOT NULL DEFAULT '0000-00-00 00:00:00', content longtext NOT NULL, title text NOT NULL,
  name varchar(200) NOT NULL DEFAULT '', status enum('draft','publish') NOT NULL DEFAULT 'draft',
  flags set('a','b') DEFAULT 'a,b', sticky bit(1) NOT NULL DEFAULT b'0', price decimal(8,2) DEFAULT 1.5,
  ratio float DEFAULT 0.1, took time DEFAULT '-01:00:00', made year DEFAULT 2001, meta json,
  seen datetime(3) DEFAULT CURRENT_TIMESTAMP(3), due timestamp NULL DEFAULT '2030-01-01 00:00:00',
  title_length int GENERATED ALWAYS AS (char_length(title)) STORED,
  slug varchar(220) GENERATED ALWAYS AS (concat('/', name)) VIRTUAL,
  PRIMARY KEY (ID), KEY name (name(191)), KEY newest (status, posted DESC, ID), KEY slug (slug),
  KEY content (content(700)), UNIQUE KEY title (title(20)), FULLTEXT KEY words (title, content),
  CONSTRAINT by_author FOREIGN KEY (author) REFERENCES accounts (id) ON DELETE CASCADE
);
CREATE TABLE page (
  page_id int unsigned NOT NULL AUTO_INCREMENT PRIMARY KEY, namespace int NOT NULL,
  title varbinary(255) NOT NULL, touched binary(14) NOT NULL DEFAULT '\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0',
  kind enum('page','file') NOT NULL DEFAULT 'page', random double unsigned NOT NULL,
  restrictions tinyblob, UNIQUE KEY name (namespace, title), KEY restrictions (restrictions(10))
) DEFAULT CHARSET=binary;
CREATE TABLE cache (cid varbinary(255) NOT NULL PRIMARY KEY, data mediumblob, owner binary(16), KEY name (owner));
CREATE TABLE cache_tags (cid varbinary(100) NOT NULL, tag varchar(255) CHARACTER SET ascii NOT NULL,
  PRIMARY KEY (cid, tag), FOREIGN KEY (cid) REFERENCES cache (cid));
CREATE TABLE salted (salt varbinary(4) DEFAULT 0xff00fe);
CREATE TABLE prefixed (url text NOT NULL, PRIMARY KEY (url(100)));
CREATE TABLE search (page int unsigned NOT NULL, body mediumtext NOT NULL, UNIQUE KEY (page), FULLTEXT KEY (body))
  ENGINE=MyISAM DEFAULT CHARSET=latin1;
CREATE TABLE tickets (queue char(2) NOT NULL, n int NOT NULL AUTO_INCREMENT, PRIMARY KEY (queue, n)) ENGINE=MyISAM;
CREATE TABLE places (id int PRIMARY KEY, at point NOT NULL, SPATIAL KEY (at));
CREATE TABLE `order` (`select` int PRIMARY KEY, `group` int, `a``b"c%s` int, `Key` text, KEY `primary key` (`group`),
  FOREIGN KEY (`group`) REFERENCES `order` (`select`) ON DELETE SET NULL);
CREATE TABLE t{LONG} (id int AUTO_INCREMENT PRIMARY KEY, xx{LONG} int, KEY xx{LONG} (xx{LONG}));
CREATE TABLE wide ({WIDE.replace("varchar(4000)", "text").replace("(60)", "(200)")})
  DEFAULT CHARSET=latin1 ENGINE=MyISAM;
CREATE TABLE roomy (a varchar(30000), b varchar(30000), KEY (a(900))) DEFAULT CHARSET=latin1;
CREATE TABLE logs (id int, day date, PRIMARY KEY (id, day)) PARTITION BY HASH (id) PARTITIONS 2;
/*M! CREATE TABLE hashed (body text, id uuid DEFAULT uuid(), hidden int INVISIBLE, UNIQUE (body)) */;
/*!80013 CREATE TABLE functional (a varchar(9), j json DEFAULT (json_array()), t text DEFAULT ('it''s'),
  g point NOT NULL SRID 4326, b varchar(20) AS (concat(a, 'it''s')), KEY ((lower(a))),
  KEY tags ((CAST(j AS unsigned ARRAY))), CHECK (a <> 'it''s')) */;
INSERT INTO accounts (id, login) VALUES (1, 'ann'), (41, 'bö');
INSERT INTO posts (author, posted, content, title, meta) VALUES (1, '2020-01-01', REPEAT('é', 9000), 'T', '{{"a": 1}}');
INSERT INTO page (namespace, title, random) VALUES (0, 'Main', 0.1), (0, 'main', 0.2), (0, 0xff00, 0.3);
INSERT INTO cache VALUES (0x00ff, 0x00, 'x'), ('', NULL, NULL);
INSERT INTO cache_tags VALUES (0x00ff, 'a');
INSERT INTO prefixed VALUES ('a'), (REPEAT('b', 300));
INSERT INTO search VALUES (1, 'café');
INSERT INTO tickets (queue) VALUES ('a'), ('a'), ('b');
INSERT INTO places VALUES (1, POINT(1, 2));
INSERT INTO `order` VALUES (2, NULL, 1, 'k'), (1, 2, 1, 'k');
INSERT INTO t{LONG} VALUES (1, 1);
INSERT INTO wide (c0, c199) VALUES ('a', 'z');
INSERT INTO roomy VALUES (REPEAT('é', 30000), 'b');
INSERT INTO logs VALUES (1, '2020-01-01');
"""

_NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)"
POSTGRES = f"""
CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION pg_trgm;
CREATE EXTENSION "uuid-ossp"; CREATE EXTENSION pgcrypto; CREATE EXTENSION btree_gist;
CREATE EXTENSION earthdistance CASCADE;
CREATE TYPE state AS ENUM ('draft', 'it''s');
CREATE DOMAIN positive AS numeric(8,2) DEFAULT 1 CHECK (VALUE > 0);
CREATE TYPE address AS (street text, state state, rent positive);
CREATE TYPE floatrange AS RANGE (subtype = float8);
CREATE SEQUENCE shared_ids START 100;
CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper($1)';
CREATE TABLE accounts (
  id bigserial PRIMARY KEY, login citext NOT NULL UNIQUE, role varchar(20) NOT NULL DEFAULT 'it''s \\ me',
  score integer NOT NULL DEFAULT -1 CONSTRAINT sane CHECK (score >= -1), active boolean NOT NULL DEFAULT true,
  model bytea NOT NULL DEFAULT 'wiki', created timestamp(6) NOT NULL DEFAULT now()
);
COMMENT ON TABLE accounts IS 'People'; COMMENT ON COLUMN accounts.login IS 'it''s \\ unique';
CREATE TABLE posts (
  id integer GENERATED ALWAYS AS IDENTITY (START 5) PRIMARY KEY,
  author integer NOT NULL REFERENCES accounts DEFERRABLE INITIALLY DEFERRED,
  token uuid DEFAULT uuid_generate_v4(), secret bytea DEFAULT gen_random_bytes(4),
  title varchar NOT NULL, body text COLLATE "C" DEFAULT '', state state DEFAULT 'it''s', states state[] DEFAULT '{{}}',
  price positive, home address, span floatrange, extra hstore DEFAULT '', path ltree, meta jsonb DEFAULT '{{}}',
  tags varchar(20)[] DEFAULT '{{}}', deleted_at timestamptz, due timestamptz DEFAULT '2030-01-01 00:00+02',
  day date DEFAULT CURRENT_DATE, ttl interval DEFAULT '1 day', ratio real DEFAULT 0.1, mask bit(3) DEFAULT B'101',
  code char(3) DEFAULT 'a', loud text DEFAULT shout('a'), n bigint DEFAULT nextval('shared_ids'), ip inet, spot earth,
  words tsvector GENERATED ALWAYS AS (to_tsvector('english', title)) STORED,
  kind text CHECK (kind IN ('a', 'b')), CHECK (title ~ '^.'), CHECK (shout(title) <> '')
);
CREATE INDEX ON posts USING gin (meta jsonb_path_ops); CREATE INDEX ON posts USING gin (title gin_trgm_ops);
CREATE INDEX ON posts USING gist (path); CREATE INDEX ON posts USING gin (words);
CREATE INDEX ON posts USING brin (day);
CREATE INDEX ON posts USING hash (body); CREATE INDEX ON posts (title varchar_pattern_ops);
CREATE UNIQUE INDEX ON posts (lower(title)); CREATE UNIQUE INDEX ON posts (author, title) WHERE deleted_at IS NULL;
CREATE INDEX ON posts (day DESC NULLS LAST) INCLUDE (title); CREATE INDEX ON posts ((meta ->> 'a'));
CREATE INDEX ON posts (shout(title)); CREATE INDEX ON posts (meta); CREATE INDEX ON posts (tags);
CREATE INDEX ON posts (state) WHERE state = 'draft'; CREATE INDEX ON posts (ip, ttl);
CREATE TABLE bookings (room int, during tsrange, place int, UNIQUE NULLS NOT DISTINCT (place) DEFERRABLE,
  EXCLUDE USING gist (room WITH =, during WITH &&));
CREATE TABLE schema_migrations (version varchar PRIMARY KEY);
CREATE TABLE runs (version text REFERENCES schema_migrations ON UPDATE CASCADE, a serial, b serial, c smallserial);
CREATE TABLE cache (cid bytea PRIMARY KEY, state state UNIQUE, id uuid UNIQUE, amount numeric UNIQUE, j jsonb UNIQUE);
CREATE TABLE cache_tags (cid bytea REFERENCES cache, tag text, state state REFERENCES cache (state),
  id uuid REFERENCES cache (id), amount int REFERENCES cache (amount), PRIMARY KEY (cid, tag));
CREATE TABLE "order" ("select" int PRIMARY KEY, "group" smallint REFERENCES "order" ON DELETE SET NULL,
  "a`b""c%s" int, "Key" text, CHECK ("group" > 0));
CREATE TABLE t{LONG} (id serial PRIMARY KEY, x{LONG} int UNIQUE CHECK (x{LONG} > 0));
CREATE TABLE wide ({WIDE});
CREATE TABLE roomy (a varchar(10000000), b varchar(16000), c varchar(16000), d varchar(3000) PRIMARY KEY);
CREATE INDEX ON roomy (b, c);
CREATE TABLE logs (id bigserial, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE logs_all PARTITION OF logs DEFAULT;
INSERT INTO accounts (id, login) VALUES (1, 'Ann'), (41, 'bö');
INSERT INTO posts (author, title, body, home, span, extra, path, tags, ip, spot) VALUES
  (1, 'T', {_NOISE}, ('a "b"', 'draft', 2), '[0.1,2)', 'a=>NULL', 'a.b', '{{x}}', '::1', ll_to_earth(1, 2));
INSERT INTO bookings VALUES (1, '[2020-01-01,2020-01-02)', NULL);
INSERT INTO schema_migrations VALUES ('a'), ('A'); INSERT INTO runs VALUES ('A');
INSERT INTO cache VALUES ('\\x00ff', 'draft', gen_random_uuid(), 1, '[]');
INSERT INTO cache_tags SELECT cid, 'a', state, id, 1 FROM cache;
INSERT INTO "order" VALUES (2, NULL, 1, 'k'), (1, 2, 1, 'k');
INSERT INTO t{LONG} VALUES (1, 1);
INSERT INTO wide (c0, c199) VALUES ('a', 'z');
INSERT INTO roomy VALUES (repeat('é', 70000), 'b', 'c', 'd');
INSERT INTO logs (day) VALUES ('2020-01-01');
"""

SQLITE = f"""
CREATE TABLE "accounts" (
  "id" integer NOT NULL PRIMARY KEY AUTOINCREMENT, "login" varchar(60) NOT NULL COLLATE NOCASE UNIQUE,
  role varchar DEFAULT 'it''s \\ me' NOT NULL, -- a comment, with a comma
  score integer NOT NULL DEFAULT -1 CONSTRAINT sane CHECK (score >= -1), active bool NOT NULL DEFAULT TRUE,
  model blob NOT NULL DEFAULT x'77696b69', created datetime(6) NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE posts (
  id INTEGER PRIMARY KEY, author bigint NOT NULL REFERENCES "accounts" ("id") DEFERRABLE INITIALLY DEFERRED,
  title text NOT NULL, body clob DEFAULT "", state varchar(9) DEFAULT draft CHECK (state IN ('draft', 'done')),
  hits integer unsigned NOT NULL DEFAULT (1 + 1) CHECK ("hits" >= 0), price decimal DEFAULT 1.5,
  ratio double DEFAULT 1e-3,
  meta text CHECK ((JSON_VALID("meta") OR "meta" IS NULL)), j json DEFAULT '{{}}', deleted_at datetime,
  old boolean DEFAULT 'f',
  day date DEFAULT (date('now')), stamp integer DEFAULT (strftime('%s', 'now')), plus int DEFAULT +1, label string,
  size int GENERATED ALWAYS AS (length(title)) STORED, loud text AS (upper(title))
);
CREATE UNIQUE INDEX lower_title ON posts (lower(title)); CREATE INDEX newest ON posts (day DESC, title COLLATE NOCASE);
CREATE UNIQUE INDEX alive ON posts (author, title) WHERE deleted_at IS NULL; CREATE INDEX by_j ON posts (j);
CREATE INDEX by_meta ON posts (json_extract(meta, '$.a')); CREATE INDEX by_loud ON posts (loud);
CREATE INDEX by_body ON posts (body);
CREATE VIRTUAL TABLE search USING fts5(title, body);
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
CREATE TABLE settings (name TEXT PRIMARY KEY, value, seen DATETIME);
CREATE TABLE cache (cid BLOB PRIMARY KEY, n INT, anything ANY) STRICT, WITHOUT ROWID;
CREATE TABLE cache_tags (cid BLOB REFERENCES cache, tag TEXT, UNIQUE (cid, tag) ON CONFLICT REPLACE);
CREATE TABLE loose (a, b, c, as_text TEXT REFERENCES accounts, typeless REFERENCES accounts,
  d DECIMAL REFERENCES posts);
CREATE TABLE [order] ([select] int PRIMARY KEY, `group` int REFERENCES [ORDER] ON DELETE SET NULL, "a`b""c%s" int, Key);
CREATE TABLE t{LONG} (id integer PRIMARY KEY, xxxx{LONG} int UNIQUE CHECK (xxxx{LONG} > 0));
CREATE TABLE wide ({WIDE});
CREATE TABLE roomy (a varchar(100000000), b varchar(16000), c varchar(0), d nvarchar(3000) PRIMARY KEY);
INSERT INTO accounts (id, login) VALUES (1, 'Ann'), (41, 'bö');
INSERT INTO posts (author, title, body, old, label) VALUES (1, 'T', hex(randomblob(3000)), 0, 'x');
INSERT INTO search VALUES ('a', 'b'); INSERT INTO boxes VALUES (1, 0.5, 2);
INSERT INTO settings VALUES ('a', 'x', '2020-01-01T10:00:00'), ('A', '1', NULL);
INSERT INTO cache VALUES (x'00ff', 1, '007'); INSERT INTO cache_tags VALUES (x'00ff', 'a');
INSERT INTO loose VALUES (1, 0.5, NULL, '1', 1, 1);
INSERT INTO [order] VALUES (2, NULL, 1, 'k'), (1, 2, 1, 'k');
INSERT INTO t{LONG} VALUES (1, 1);
INSERT INTO wide (c0, c199) VALUES ('a', 'z');
INSERT INTO roomy VALUES (hex(zeroblob(70000)), 'b', 'c', 'd');
"""

APPLICATIONS = {"postgres": POSTGRES, "mariadb": MYSQL, "mysql": MYSQL, "sqlite": SQLITE}
