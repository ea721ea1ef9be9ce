CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;
CREATE TABLE public.edgewise_empty_facts (
    fact bytea NOT NULL,
    number bigint NOT NULL,
    key bytea NOT NULL,
    amount numeric,
    text bytea
);
CREATE TABLE public.edgewise_empty_passages (
    number bigint NOT NULL,
    length integer NOT NULL,
    key bytea NOT NULL,
    content bytea NOT NULL,
    words tsvector NOT NULL,
    id bytea NOT NULL,
    text bytea NOT NULL,
    metadata text NOT NULL
);
ALTER TABLE ONLY public.edgewise_empty_passages ALTER COLUMN words SET STORAGE MAIN;
CREATE TABLE public.edgewise_empty_vectors (
    number bigint NOT NULL,
    digest bytea NOT NULL,
    vector public.vector NOT NULL
);
CREATE TABLE public.edgewise_house_facts (
    fact bytea NOT NULL,
    number bigint NOT NULL,
    key bytea NOT NULL,
    amount numeric,
    text bytea
);
CREATE TABLE public.edgewise_house_passages (
    number bigint NOT NULL,
    length integer NOT NULL,
    key bytea NOT NULL,
    content bytea NOT NULL,
    words tsvector NOT NULL,
    id bytea NOT NULL,
    text bytea NOT NULL,
    metadata text NOT NULL
);
ALTER TABLE ONLY public.edgewise_house_passages ALTER COLUMN words SET STORAGE MAIN;
CREATE TABLE public.edgewise_house_vectors (
    number bigint NOT NULL,
    digest bytea NOT NULL,
    vector public.vector NOT NULL
);
CREATE TABLE public.edgewise_indexes (
    name text NOT NULL,
    setup text,
    width integer DEFAULT 0 NOT NULL,
    passages bigint DEFAULT 0 NOT NULL,
    length bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.edgewise_office_facts (
    fact bytea NOT NULL,
    number bigint NOT NULL,
    key bytea NOT NULL,
    amount numeric,
    text bytea
);
CREATE TABLE public.edgewise_office_passages (
    number bigint NOT NULL,
    length integer NOT NULL,
    key bytea NOT NULL,
    content bytea NOT NULL,
    words tsvector NOT NULL,
    id bytea NOT NULL,
    text bytea NOT NULL,
    metadata text NOT NULL
);
ALTER TABLE ONLY public.edgewise_office_passages ALTER COLUMN words SET STORAGE MAIN;
CREATE TABLE public.edgewise_search (
    version integer NOT NULL
);
INSERT INTO public.edgewise_house_facts VALUES ('\xbc35a144f9815a95eb79d6f590c9fc3a', 1, '\x944c27e5b97ab7793e4b6e9ff2938489', NULL, '\x323031392d30332d3031');
INSERT INTO public.edgewise_house_facts VALUES ('\x464d8db420ff0caaa027c88d32053c77', 1, '\x4cb4ea25583c25647247ae96fc90225d', 2019, NULL);
INSERT INTO public.edgewise_house_facts VALUES ('\xaca6f126d2b401f74bec1ebcad127d71', 2, '\x4cb4ea25583c25647247ae96fc90225d', 2023.5, NULL);
INSERT INTO public.edgewise_house_facts VALUES ('\x6757e3d951ced3d4d2262fba481c778e', 2, '\x978c2f8941354cf552831bb8b5b648bb', NULL, '\x610062');
INSERT INTO public.edgewise_house_facts VALUES ('\x31085991724b91af1c86dff17ef635f0', 2, '\x978c2f8941354cf552831bb8b5b648bb', NULL, NULL);
INSERT INTO public.edgewise_house_facts VALUES ('\x3b484c2e66fa60cac52bfb7a1156aea2', 3, '\xaaf2320646108059a87ab5017a86aee4', NULL, '\x4c696d697473');
INSERT INTO public.edgewise_house_facts VALUES ('\x1e4fd4fdf103a6c7c66bac7fa24da8e3', 3, '\x944c27e5b97ab7793e4b6e9ff2938489', NULL, '\x323032342d30312d3331');
INSERT INTO public.edgewise_house_passages VALUES (1, 6, '\x8b4df85a07e71f5eaa57b5061838c44f5e1ab972a37e8051f85afb7978947df5', '\x772ba59bd2d86df7f40bc89c582866bd180c9fd24c12f76e3629923bb74bed41', '''boiler'':1 ''in'':1 ''is'':1 ''march'':1 ''servic'':1 ''the'':1', '\x626f696c6572', '\x54686520626f696c657220697320736572766963656420696e204d617263682e', '{"day": "2019-03-01", "year": 2019}');
INSERT INTO public.edgewise_house_passages VALUES (2, 5, '\xf8bd2d352d8cefd78d2e5aeb9ed94fc56dd5cc1924c2d37785759831cb72c71e', '\x69685adbbae35f88b9bf2ee702f5399d3e83a72a0c026b08742940fe5fc545b6', '''bin'':1 ''go'':1 ''monday'':1 ''on'':1 ''out'':1', '\x62696e73', '\x42696e7320676f206f7574206f6e204d6f6e6461792e', '{"tags": ["a\u0000b", null], "year": 2023.5}');
INSERT INTO public.edgewise_house_passages VALUES (3, 6, '\x59b271ae1bbcb1d31d41929817f4b16fb439eb4f31520b5ad1d5ce98920a7138', '\xceac7d4e495e53f73c2a06c116b58e18735bf893386b3f021324d95c87ff52b0', '''in'':1 ''limit'':1 ''lodz'':1 ''max'':1 ''set'':1 ''step'':1', '\x610062', '\x536574206d61785f737465707320696e20c581c3b364c5ba2e', '{"day": "2024-01-31", "title": "Limits"}');
INSERT INTO public.edgewise_house_vectors VALUES (1, '\x26407d8bf0662df4f08ef7e12768998760fb744274d6391f5fe9dececd8ec13f', '[0.9950372,0,0.09950372]');
INSERT INTO public.edgewise_house_vectors VALUES (2, '\xece6db06252a92b8acaeb2c6c87ad8aa4719f0c2a9e4d63df6187a2186777429', '[0,0.9950372,0.09950372]');
INSERT INTO public.edgewise_house_vectors VALUES (3, '\x7e608b5a163e0ef44a77ab05a6805ffc025d9cba1f1de6c2f78570edf8183450', '[0,0,1]');
INSERT INTO public.edgewise_indexes VALUES ('house', '{"language": "english", "model": "topics", "method": {"query_prefix": "", "passage_prefix": "", "pooling": null, "fingerprint": null}, "migrated": false}', 3, 3, 17);
INSERT INTO public.edgewise_indexes VALUES ('office', '{"language": "english", "model": null, "method": {"query_prefix": "", "passage_prefix": "", "pooling": null, "fingerprint": null}, "migrated": false}', 0, 1, 6);
INSERT INTO public.edgewise_indexes VALUES ('empty', NULL, 0, 0, 0);
INSERT INTO public.edgewise_office_facts VALUES ('\xe8926c3428928a126547b87b1adf3a4d', 1, '\xa3e1f4935b0919b346c2caf4da18078a', 2, NULL);
INSERT INTO public.edgewise_office_passages VALUES (1, 6, '\x48a53f0774c8ceff574a1fdcb0d470dbd382b3db273cff4344b6d39d5379c923', '\xd63c099e420d7998f2f2a8939f64bc301bfd892ea52a6902753a541e346332a5', '''by'':1 ''door'':1 ''hang'':1 ''key'':1 ''the'':1,2', '\x6b657973', '\x546865206b6579732068616e672062792074686520646f6f72732e', '{"floor": 2}');
INSERT INTO public.edgewise_search VALUES (2);
ALTER TABLE ONLY public.edgewise_empty_passages
    ADD CONSTRAINT edgewise_empty_passages_key_key UNIQUE (key);
ALTER TABLE ONLY public.edgewise_empty_passages
    ADD CONSTRAINT edgewise_empty_passages_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_empty_vectors
    ADD CONSTRAINT edgewise_empty_vectors_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_house_passages
    ADD CONSTRAINT edgewise_house_passages_key_key UNIQUE (key);
ALTER TABLE ONLY public.edgewise_house_passages
    ADD CONSTRAINT edgewise_house_passages_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_house_vectors
    ADD CONSTRAINT edgewise_house_vectors_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_indexes
    ADD CONSTRAINT edgewise_indexes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.edgewise_office_passages
    ADD CONSTRAINT edgewise_office_passages_key_key UNIQUE (key);
ALTER TABLE ONLY public.edgewise_office_passages
    ADD CONSTRAINT edgewise_office_passages_pkey PRIMARY KEY (number);
CREATE INDEX edgewise_empty_facts_fact_idx ON public.edgewise_empty_facts USING btree (fact);
CREATE INDEX edgewise_empty_facts_key_amount_idx ON public.edgewise_empty_facts USING btree (key, amount);
CREATE INDEX edgewise_empty_facts_key_substr_idx ON public.edgewise_empty_facts USING btree (key, substr(text, 1, 256)) WHERE (text IS NOT NULL);
CREATE INDEX edgewise_empty_facts_number_idx ON public.edgewise_empty_facts USING btree (number);
CREATE INDEX edgewise_empty_passages_words_idx ON public.edgewise_empty_passages USING gin (words);
CREATE INDEX edgewise_empty_vectors_digest_idx ON public.edgewise_empty_vectors USING btree (digest);
CREATE INDEX edgewise_house_facts_fact_idx ON public.edgewise_house_facts USING btree (fact);
CREATE INDEX edgewise_house_facts_key_amount_idx ON public.edgewise_house_facts USING btree (key, amount);
CREATE INDEX edgewise_house_facts_key_substr_idx ON public.edgewise_house_facts USING btree (key, substr(text, 1, 256)) WHERE (text IS NOT NULL);
CREATE INDEX edgewise_house_facts_number_idx ON public.edgewise_house_facts USING btree (number);
CREATE INDEX edgewise_house_passages_words_idx ON public.edgewise_house_passages USING gin (words);
CREATE INDEX edgewise_house_vectors_digest_idx ON public.edgewise_house_vectors USING btree (digest);
CREATE INDEX edgewise_office_facts_fact_idx ON public.edgewise_office_facts USING btree (fact);
CREATE INDEX edgewise_office_facts_key_amount_idx ON public.edgewise_office_facts USING btree (key, amount);
CREATE INDEX edgewise_office_facts_key_substr_idx ON public.edgewise_office_facts USING btree (key, substr(text, 1, 256)) WHERE (text IS NOT NULL);
CREATE INDEX edgewise_office_facts_number_idx ON public.edgewise_office_facts USING btree (number);
CREATE INDEX edgewise_office_passages_words_idx ON public.edgewise_office_passages USING gin (words);
ALTER TABLE ONLY public.edgewise_empty_vectors
    ADD CONSTRAINT edgewise_empty_vectors_number_fkey FOREIGN KEY (number) REFERENCES public.edgewise_empty_passages(number) ON DELETE CASCADE;
ALTER TABLE ONLY public.edgewise_house_vectors
    ADD CONSTRAINT edgewise_house_vectors_number_fkey FOREIGN KEY (number) REFERENCES public.edgewise_house_passages(number) ON DELETE CASCADE;
