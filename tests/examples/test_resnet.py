"""docs/examples/resnet.py on pretrained weights, beside PyTorch with its batch norms unfolded."""

from importlib import resources

import numpy as np
import pytest

torch = pytest.importorskip("torch")
resnet = pytest.importorskip("docs.examples.resnet", exc_type=ImportError)
pytest.importorskip("skimage")
F = torch.nn.functional

CAT = resources.files("skimage") / "data" / "chelsea.png"


def timm_resnet18(name, x):
    tensors = resnet.load_file(resnet.hf_hub_download(name, "model.safetensors"))
    tensors = {key: torch.from_numpy(array) for key, array in tensors.items()}

    def layer(x, convolution, norm, stride=1):
        weights = tensors[f"{convolution}.weight"]
        parts = (
            tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(F.conv2d(x, weights, None, stride, weights.shape[-1] // 2), *parts)

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in tensors
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return F.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])


def transformers_resnet(name, x):
    transformers = pytest.importorskip("transformers")
    return transformers.ResNetForImageClassification.from_pretrained(name).eval()(x).logits


@pytest.mark.parametrize(
    ("name", "oracle"), list(zip(resnet.MODELS, (timm_resnet18, transformers_resnet), strict=True))
)
def test_logits_are_pytorch_s(name, oracle, cpu):
    image = resnet.prepared(resnet.Image.open(CAT))
    with torch.no_grad():
        expected = oracle(name, torch.from_numpy(image))
    model = resnet.ResNet(resnet.load(name), cpu)
    model(-image)  # A run leaves nothing behind for the next.
    np.testing.assert_allclose(model(image), expected, rtol=0, atol=1e-3)


def test_it_names_the_cat(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["resnet.py", str(CAT)])
    resnet.main()
    assert "cat" in capsys.readouterr().out.splitlines()[0]
