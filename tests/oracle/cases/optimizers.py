"""Optimisers and learning-rate schedules."""

import paddle
from paddle import nn, optimizer, regularizer
from paddle.optimizer import lr

from oracle import Cases, array, normal

cases = Cases(grad=0)


def two_layers(**attr):
    return nn.Sequential(nn.Linear(3, 3, paddle.ParamAttr(**attr)), nn.Tanh(), nn.Linear(3, 3))


def training(make, **attr):
    def setup():
        with paddle.utils.unique_name.guard():
            net = two_layers(**attr)
        chosen = make(net)

        def step(x):
            loss = ((net(x) - x) ** 2).sum()
            loss.backward()
            chosen.step()
            chosen.clear_grad()
            if isinstance(chosen._learning_rate, lr.LRScheduler):
                chosen._learning_rate.step()
            return loss

        return step, net

    return setup


def plain(kind, rate=0.05, **options):
    return lambda net: getattr(optimizer, kind)(rate, parameters=net.parameters(), **options)


def grouped(kind, group, **options):
    def make(net):
        groups = [{"params": net[0].parameters(), **group}, {"params": net[2].parameters()}]
        return getattr(optimizer, kind)(0.05, parameters=groups, **options)

    return make


KINDS = "SGD Momentum Adam AdamW RMSProp Adagrad Adadelta Adamax NAdam RAdam ASGD".split()
OWN = {"learning_rate": 0.5, "regularizer": regularizer.L1Decay(0.2), "need_clip": False}
TRAININGS = {
    **{kind: training(plain(kind)) for kind in KINDS},
    **{
        f"{k}_groups": training(grouped(k, {"learning_rate": 0.3, "weight_decay": 0.2}, weight_decay=0.1))
        for k in KINDS
    },
    **{
        f"{k}_own_options": training(
            plain(k, weight_decay=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5)), **OWN
        )
        for k in KINDS[:4]
    },
    "own_options_in_group": training(grouped("SGD", {"learning_rate": 0.3, "weight_decay": 0.1}), **OWN),
    "own_options_in_bare_group": training(grouped("SGD", {}), **OWN),
    "own_options_in_adamw_group": training(grouped("AdamW", {"weight_decay": 0.1}), **OWN),
    "group_without_decay": training(grouped("SGD", {"weight_decay": 0.0}, weight_decay=0.5)),
    "frozen": training(plain("Adam", weight_decay=0.1), trainable=False),
    "nesterov": training(plain("Momentum", momentum=0.5, use_nesterov=True)),
    "adam_betas": training(plain("Adam", beta1=0.5, beta2=0.8, epsilon=0.1)),
    "adam_group_betas": training(grouped("Adam", {"epsilon": 0.1})),
    "amsgrad": training(plain("Adam", beta2=0.3, amsgrad=True)),
    "adamw_exempt": training(
        plain("AdamW", weight_decay=0.5, apply_decay_param_fun=lambda name: ".w_" in name)
    ),
    "rmsprop_centered": training(plain("RMSProp", 0.01, rho=0.8, epsilon=0.01, momentum=0.5, centered=True)),
    "adagrad_start": training(plain("Adagrad", epsilon=0.1, initial_accumulator_value=2.0)),
    "adadelta_rho": training(plain("Adadelta", 1.0, epsilon=0.01, rho=0.5)),
    "adamax_betas": training(plain("Adamax", beta1=0.5, beta2=0.8, epsilon=0.1)),
    "nadam_betas": training(plain("NAdam", beta1=0.5, beta2=0.8, epsilon=0.1, momentum_decay=0.5)),
    "asgd_window": training(plain("ASGD", batch_num=3)),
    "lamb": training(plain("Lamb", lamb_weight_decay=0.2, beta1=0.5, epsilon=0.1)),
    "lamb_groups": training(grouped("Lamb", {"learning_rate": 0.3, "lamb_weight_decay": 0.0})),
    **{
        f"lamb_exempt_{always}": training(
            plain("Lamb", exclude_from_weight_decay_fn=lambda p: p.ndim == 1, always_adapt=always)
        )
        for always in (False, True)
    },
    "rprop": training(plain("Rprop", 0.3, learning_rate_range=(0.2, 0.4), etas=(0.6, 1.3))),
    "look_ahead": training(lambda net: paddle.incubate.LookAhead(plain("Momentum")(net), 0.3, 2)),
    "l1_decay": training(plain("SGD", weight_decay=regularizer.L1Decay(0.3))),
    "clip_value": training(plain("SGD", grad_clip=nn.ClipGradByValue(0.3, -0.1))),
    "clip_norm": training(plain("SGD", grad_clip=nn.ClipGradByNorm(2.0))),
    "clip_not_reached": training(plain("SGD", grad_clip=nn.ClipGradByGlobalNorm(1e3))),
    "clip_by_group": training(grouped("SGD", {}, grad_clip=nn.ClipGradByGlobalNorm(0.5))),
    "scheduled": training(lambda net: plain("Adam", lr.CosineAnnealingDecay(0.1, 4))(net)),
}
for name, setup in TRAININGS.items():
    cases.build(name, setup, normal(3, 3), calls=4, rtol=1e-4, atol=1e-5)
cases.build(
    "radam_rectified", training(plain("RAdam", beta2=0.9)), normal(3, 3), calls=9, rtol=1e-4, atol=1e-5
)


@cases.setup(normal(3, 3), calls=8, rtol=1e-4, atol=1e-5)
def model_average():
    net = two_layers()
    chosen = optimizer.SGD(0.1, net.parameters())
    average = paddle.incubate.ModelAverage(0.7, net.parameters(), min_average_window=2, max_average_window=3)

    def step(x):
        ((net(x) - x) ** 2).sum().backward()
        chosen.step()
        average.step()
        chosen.clear_gradients()
        with average.apply(), paddle.no_grad():
            return net(x)

    return step, net


OUTSIDE = "it builds its own optimiser or schedule"


def state(kind):
    with paddle.utils.unique_name.guard():
        weight = paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(0.5))
        chosen = getattr(optimizer, kind)(
            0.1 if kind == "Rprop" else lr.StepDecay(0.1, 1), parameters=[weight]
        )
        weight.exp().sum().backward()
        chosen.step()
    return chosen.state_dict()


for kind in [*KINDS, "Lamb", "Rprop"]:
    cases.add(f"{kind}_state", state, kind, eager_only=OUTSIDE)
for name, (kind, options, match) in {
    "asgd_no_batches": ("ASGD", {"batch_num": 0}, "batch_num"),
    "rprop_outside_range": ("Rprop", {"learning_rate_range": (1, 2)}, "learning_rate_range"),
    "rprop_bad_etas": ("Rprop", {"etas": (1.5, 2)}, "etas"),
    "nadam_negative_decay": ("NAdam", {"momentum_decay": -1}, "momentum_decay"),
}.items():
    cases.build(name, training(plain(kind, **options)), raises=ValueError, match=match)


@cases.case(normal(2), normal())
def minimize_plain_tensors(x, y):
    x.stop_gradient = y.stop_gradient = False
    chosen = optimizer.Adam(0.1, parameters=[x, y])
    loss = (x * y).sum()
    loss.backward()
    return chosen.minimize(loss)[1]


@cases.case(normal(2), normal(), grad=0)
def the_halves_of_minimize(x, y):
    x.stop_gradient = y.stop_gradient = False
    clip = paddle.nn.ClipGradByGlobalNorm(0.5)
    chosen = optimizer.Momentum(0.1, parameters=[x, y], weight_decay=0.25, grad_clip=clip)
    loss = (x * y).sum()
    loss.backward()
    pairs = chosen.backward(loss)
    chosen.apply_gradients([(parameter, grad * 3 + 1) for parameter, grad in pairs])
    return pairs


def rosenbrock(x, options):
    x.stop_gradient = False
    chosen = optimizer.LBFGS(parameters=[x], **options)

    def closure():
        chosen.clear_grad()
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return [chosen.step(closure) for _ in range(2)], chosen.state_dict()["state"]["n_iter"]


for name, options in {
    "lbfgs": {"learning_rate": 0.1, "max_iter": 4, "history_size": 3},
    "lbfgs_wolfe": {"line_search_fn": "strong_wolfe", "max_iter": 6},
    "lbfgs_wolfe_overshooting": {"learning_rate": 50.0, "line_search_fn": "strong_wolfe", "max_iter": 4},
    "lbfgs_wolfe_timid": {"learning_rate": 0.001, "line_search_fn": "strong_wolfe", "max_iter": 8},
}.items():
    cases.add(
        name, rosenbrock, array([-1.2, 1.0, 0.5], dtype="float64"), options, eager_only=OUTSIDE, rtol=1e-4
    )

SCHEDULES = {
    "noam": lambda: lr.NoamDecay(16, 4, 2.0),
    "piecewise": lambda: lr.PiecewiseDecay([2, 5], [0.3, 0.2, 0.1]),
    "natural_exp": lambda: lr.NaturalExpDecay(0.5, 0.2),
    "inverse_time": lambda: lr.InverseTimeDecay(0.5, 0.2),
    "exponential": lambda: lr.ExponentialDecay(0.5, 0.8, last_epoch=3),
    "polynomial": lambda: lr.PolynomialDecay(0.5, 5, 0.01, 2.0),
    "polynomial_cycle": lambda: lr.PolynomialDecay(0.5, 4, cycle=True),
    "warmup": lambda: lr.LinearWarmup(0.4, 4, 0.1, 0.5),
    "warmup_cosine": lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 6), 3, 0.0, 0.5),
    "multi_step": lambda: lr.MultiStepDecay(0.5, [2, 7], 0.5),
    "step": lambda: lr.StepDecay(0.5, 3),
    "lambda": lambda: lr.LambdaDecay(0.5, lambda epoch: 1 / (epoch + 2)),
    "multiplicative": lambda: lr.MultiplicativeDecay(0.5, lambda epoch: 1 - epoch / 20),
    "cosine": lambda: lr.CosineAnnealingDecay(0.5, 5, 0.1),
    "restarts": lambda: lr.CosineAnnealingWarmRestarts(0.5, 3, eta_min=0.1),
    "restarts_longer": lambda: lr.CosineAnnealingWarmRestarts(0.5, 2, 2),
    "one_cycle": lambda: lr.OneCycleLR(0.5, 12),
    "one_cycle_three": lambda: lr.OneCycleLR(0.5, 12, 5.0, 0.01, 0.35, "linear", True),
    "cyclic": lambda: lr.CyclicLR(0.1, 0.5, 2, 3),
    "cyclic_halving": lambda: lr.CyclicLR(0.1, 0.5, 2, mode="triangular2"),
    "cyclic_exp": lambda: lr.CyclicLR(0.1, 0.5, 2, mode="exp_range", exp_gamma=0.9),
    "cyclic_own": lambda: lr.CyclicLR(0.1, 0.5, 2, scale_fn=lambda cycle: 1 / cycle),
    "linear": lambda: lr.LinearLR(0.5, 6, 0.2, 0.9),
}


def stepping(make):
    def setup():
        schedule = make()

        def advance():
            rates = []
            for _ in range(3):
                rates.append(schedule())
                schedule.step()
            return rates, schedule.last_epoch

        return advance

    return setup


for name, make in SCHEDULES.items():
    cases.build(f"lr_{name}", stepping(make), calls=4)


@cases.case()
def lr_plateau():
    rates = []
    for options in (
        {"cooldown": 1, "min_lr": 0.2},
        {"mode": "max", "threshold_mode": "abs", "threshold": 0.3},
    ):
        schedule = lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, **options)
        for metric in (1.0, 0.8, 0.8, 0.9, 1.2, 1.4, 0.5, 0.6, 0.7, 0.7, 0.7, 0.7, 0.7):
            schedule.step(metric)
            rates.append(schedule())
    return rates, schedule.state_dict()
