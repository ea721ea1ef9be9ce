CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;
CREATE TABLE public.edgewise_default_facts (
    fact bytea NOT NULL,
    number bigint NOT NULL
);
CREATE TABLE public.edgewise_default_passages (
    number bigint NOT NULL,
    length integer NOT NULL,
    key bytea NOT NULL,
    content bytea NOT NULL,
    words tsvector NOT NULL,
    id bytea NOT NULL,
    text bytea NOT NULL,
    metadata text NOT NULL
);
ALTER TABLE ONLY public.edgewise_default_passages ALTER COLUMN words SET STORAGE MAIN;
CREATE TABLE public.edgewise_default_vectors (
    number bigint NOT NULL,
    digest bytea NOT NULL,
    vector public.vector NOT NULL
);
CREATE TABLE public.edgewise_indexes (
    name text NOT NULL,
    model text,
    width integer DEFAULT 0 NOT NULL,
    passages bigint DEFAULT 0 NOT NULL,
    length bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.edgewise_search (
    version integer NOT NULL
);
INSERT INTO public.edgewise_default_facts VALUES ('\x2bb3b17bd4b3a249877702eba9f9f5f9', 1);
INSERT INTO public.edgewise_default_facts VALUES ('\xabb30b6288d5d3306192e572701022b7', 2);
INSERT INTO public.edgewise_default_facts VALUES ('\xabb30b6288d5d3306192e572701022b7', 3);
INSERT INTO public.edgewise_default_passages VALUES (1, 3, '\x3be1d422a46085e17f4a19d3ed707c866927a6d354a562c45a78f1f03d7c4118', '\x204586fc4a86ed107998f67fb50d57b1f6e12d60959bc0bcbf1f022680fc0025', '''a'':1 ''kitten'':1 ''sleep'':1', '\x70657473', '\x41206b697474656e20736c656570732e', '{"tenant": "a"}');
INSERT INTO public.edgewise_default_passages VALUES (2, 4, '\xa652518c696b409ef9810c3f35303dbce374294933ce8a1789160ffd7e94e3aa', '\x3f089304d73fafe96ce310cdb3baaa94fa00203d0813f0f90355e2e13c79090b', '''invoic'':1 ''is'':1 ''late'':1 ''the'':1', '\x62696c6c73', '\x54686520696e766f696365206973206c6174652e', '{"tenant": "b"}');
INSERT INTO public.edgewise_default_passages VALUES (3, 17, '\x60cae1d01739facc4543771db2e8fbc4d1ebe5fc66284a5b8b4bd1ed585f452e', '\xd5f5264fa5d48be6882ab8067d919aeff9fcd6c9e1be6ccb63104578cbe8a50c', '''京'':1 ''京开'':1 ''们'':1 ''们明'':1 ''会'':1 ''北'':1 ''北京'':1 ''去'':1 ''去北'':1 ''天'':1 ''天去'':1 ''开'':1 ''开会'':1 ''我'':1 ''我们'':1 ''明'':1 ''明天'':1', '\x7a68', '\xe68891e4bbace6988ee5a4a9e58ebbe58c97e4baace5bc80e4bc9a', '{"tenant": "b"}');
INSERT INTO public.edgewise_default_vectors VALUES (1, '\x80183dcb7b88940192402de594a41dbb88d1474bf64706ddd40c2ed17e38ff0f', '[0.9950372,0,0.09950372]');
INSERT INTO public.edgewise_default_vectors VALUES (2, '\x3ef404a0e68c77f365c27aac8874711dffd6903c9c6f72a6c0d400ab83f1c73e', '[0,0.9950372,0.09950372]');
INSERT INTO public.edgewise_default_vectors VALUES (3, '\x186b7c076c2ce40d427876c8a28bd15359085889ff8011bd7f76aa767e04d2ff', '[0,0,1]');
INSERT INTO public.edgewise_indexes VALUES ('default', 'toy', 3, 3, 24);
INSERT INTO public.edgewise_search VALUES (1);
ALTER TABLE ONLY public.edgewise_default_passages
    ADD CONSTRAINT edgewise_default_passages_key_key UNIQUE (key);
ALTER TABLE ONLY public.edgewise_default_passages
    ADD CONSTRAINT edgewise_default_passages_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_default_vectors
    ADD CONSTRAINT edgewise_default_vectors_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.edgewise_indexes
    ADD CONSTRAINT edgewise_indexes_pkey PRIMARY KEY (name);
CREATE INDEX edgewise_default_facts_fact_idx ON public.edgewise_default_facts USING btree (fact);
CREATE INDEX edgewise_default_facts_number_idx ON public.edgewise_default_facts USING btree (number);
CREATE INDEX edgewise_default_passages_words_idx ON public.edgewise_default_passages USING gin (words);
CREATE INDEX edgewise_default_vectors_digest_idx ON public.edgewise_default_vectors USING btree (digest);
ALTER TABLE ONLY public.edgewise_default_vectors
    ADD CONSTRAINT edgewise_default_vectors_number_fkey FOREIGN KEY (number) REFERENCES public.edgewise_default_passages(number) ON DELETE CASCADE;
