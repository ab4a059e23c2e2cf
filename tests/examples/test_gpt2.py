"""docs/examples/gpt2.py on pretrained weights, beside the transformers package."""

import itertools

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
gpt2 = pytest.importorskip("docs.examples.gpt2", exc_type=ImportError)

TEXT = (
    "The tide went out at dawn, and the children ran down to the shore with their buckets. They "
    "found crabs under the stones, and a rusty anchor that nobody in the village had seen before."
)


@pytest.fixture(scope="module")
def theirs():
    """The tokens of the text, their perplexity, and the greedy sequel of the first few."""
    ids = transformers.AutoTokenizer.from_pretrained(gpt2.MODEL)(
        TEXT, return_tensors="pt"
    ).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(gpt2.MODEL).eval()
    with torch.no_grad():
        perplexity = model(ids, labels=ids).loss.exp().item()
        sequel = model.generate(ids[:, :9], do_sample=False, max_new_tokens=24)[0, 9:]
    return ids[0].tolist(), perplexity, sequel.tolist()


def test_f32_gives_the_tokens_and_the_perplexity_of_transformers(theirs, monkeypatch):
    ids, perplexity, sequel = theirs
    decoder = gpt2.Decoder("f32")
    assert list(itertools.islice(gpt2.generate(decoder, ids[:9]), len(sequel))) == sequel
    monkeypatch.setattr(gpt2, "SCORED_AT_ONCE", 16)
    assert gpt2.perplexity(decoder, ids) == pytest.approx(perplexity, rel=1e-4)


def test_four_bits_keep_the_perplexity_near(theirs, tmp_path, monkeypatch, capsys):
    file = tmp_path / "text.txt"
    file.write_text(TEXT)
    monkeypatch.setattr("sys.argv", ["gpt2.py", "--weights", "u4", "--perplexity", str(file)])
    gpt2.main()
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(theirs[1], rel=0.15)
