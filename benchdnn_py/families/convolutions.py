"""Problems for convolution."""

from typing import NamedTuple

from benchdnn_py.families.dice import Dice, Drawn


class _Layer(NamedTuple):
    inputs: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1
    axes: str = "h"
    """The highest spatial axis: `w` for one of them, `h` for two, `d` for three."""
    driver: str = "conv"

    def drawn(self, dice: Dice, options: str) -> Drawn:
        batch, rank = dice.batch(8), "whd".index(self.axes) + 1
        window = {"i": self.side, "k": self.kernel, "s": self.stride, "p": (self.kernel - 1) // 2}
        problem = (
            f"g{self.groups}" * (self.groups > 1) + f"mb{batch}ic{self.inputs}oc{self.outputs}"
        )
        problem += "".join(f"{name}{self.axes}{value}" for name, value in window.items())
        sources = batch * self.side**rank
        results = sources * self.stride ** (rank if self.driver == "deconv" else -rank)
        weights = self.inputs * self.outputs * self.kernel**rank / self.groups
        traffic = 4 * (sources * self.inputs + results * self.outputs + weights)
        words = f"--{self.driver} --alg=AUTO {options} {problem}"
        return Drawn(words, traffic, 2 * weights * min(sources, results))


def _dense(dice: Dice, kernel: int, stride: int = 1) -> _Layer:
    inputs = dice.width(16, 1024)
    outputs = dice.choice([inputs, dice.width(max(inputs // 4, 16), min(inputs * 4, 2048))])
    return _Layer(inputs, outputs, dice.count(7, 224), kernel, stride)


def _other(dice: Dice) -> _Layer:
    channels, side, stride = dice.width(16, 1024), dice.count(7, 224), dice.choice([1, 1, 2])
    groups, members = dice.choice([2, 4, 8, 32]), dice.choice([4, 8, 16, 24, 32])
    return dice.choice(
        [
            _dense(dice, 1),
            _dense(dice, 1),
            _dense(dice, dice.choice([1, 3, 3]), stride=2),
            _dense(dice, 5),
            _Layer(3, dice.width(16, 96), dice.count(32, 512), dice.choice([3, 7]), stride),
            _Layer(channels, channels, side, dice.choice([3, 3, 5, 7]), stride, groups=channels),
            _Layer(channels, channels, side, 3, stride, groups=channels),
            _Layer(groups * members, groups * members, side, 3, stride, groups),
            _dense(dice, dice.choice([3, 5, 9]))._replace(side=dice.count(50, 16000), axes="w"),
            _dense(dice, 3)._replace(side=dice.count(4, 32), axes="d"),
            _dense(dice, dice.choice([2, 4]), stride=2)._replace(driver="deconv"),
        ]
    )


def _real_options(dice: Dice) -> str:
    tag = dice.pick("any any any abx axb")
    return f"--dir={dice.direction('BWD_D BWD_W')} --stag={tag} --dtag={tag}"


def three_by_three(dice: Dice) -> Drawn:
    return _dense(dice, 3).drawn(dice, _real_options(dice))


def other_convolution(dice: Dice) -> Drawn:
    return _other(dice).drawn(dice, _real_options(dice))


def integer_convolution(dice: Dice) -> Drawn:
    types = f"--dt={dice.pick('u8 u8 s8')}:s8:{dice.pick('u8 s8 f32')}"
    options = f"--dir=FWD_I {types} --attr-scales=src:common:0.001+wei:per_oc"
    drawn = dice.choice([_dense(dice, 3), _other(dice), _other(dice)]).drawn(dice, options)
    return Drawn(drawn.words, drawn.traffic / 4, drawn.operations / 4)
