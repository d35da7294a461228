"""Let Optuna choose the trials, and prune poor ones through a callback. Needs optuna and scikit-learn."""

import optuna
from sklearn.datasets import load_digits

import mlp_fast as nn

X, Y = load_digits(return_X_y=True)


def objective(trial: optuna.Trial) -> float:
    def report(network: nn.Network, history: nn.History) -> None:
        trial.report(history.metric[-1], len(history))
        if trial.should_prune():
            raise optuna.TrialPruned

    width = trial.suggest_int("width", 8, 256, log=True)
    optimizer = nn.Adam(trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True))
    net = nn.Network.from_sizes([64, width, 10], loss="cross_entropy", seed=0)
    history = net.fit(
        X / 16, Y, optimizer=optimizer, epochs=20, validation=0.2, metric="accuracy", callbacks=report, warn=False
    )
    return history.metric[-1]


def main() -> optuna.Study:
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=30, catch=nn.DivergenceError)
    return study


if __name__ == "__main__":
    print(main().best_params)
