"""docs/examples/minilm.py on pretrained weights, beside the transformers package."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
minilm = pytest.importorskip("docs.examples.minilm", exc_type=ImportError)


def test_embeddings_are_those_of_transformers():
    """From 2 tokens to more than the model has positions for, with one length met twice."""
    long = " ".join(minilm.SENTENCES)
    sentences = ["", minilm.QUERY, long, "Ça va? 你好!", long * 4, long * 20, minilm.QUERY.upper()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.MODEL)
    model = transformers.AutoModel.from_pretrained(minilm.MODEL).eval()
    for sentence, ours in zip(sentences, minilm.embed(sentences), strict=True):
        tokens = tokenizer(sentence, truncation=True, max_length=512, return_tensors="pt")
        with torch.no_grad():
            mean = model(**tokens).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(ours, mean / mean.norm(), rtol=0, atol=1e-4)


def test_int8_embeddings_point_the_same_way():
    pairs = [f"{minilm.QUERY} {each}" for each in minilm.SENTENCES]
    sentences = ["", "Yes.", *minilm.SENTENCES, *pairs, " ".join(minilm.SENTENCES * 4)]
    cosines = (minilm.embed(sentences) * minilm.embed(sentences, int8=True)).sum(1)
    assert (cosines >= 0.99).all()
    assert (cosines < 0.99999).all()


def test_it_ranks_the_answer_first(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["minilm.py"])
    minilm.main()
    ranked = capsys.readouterr().out.splitlines()
    assert len(ranked) == len(minilm.SENTENCES)
    assert "loaf" in ranked[0]
    assert "dough" in ranked[1]
