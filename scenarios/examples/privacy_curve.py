"""Accuracy against epsilon, with noise on each vehicle's gradients."""

from roadfed import Scenario, sweep

scenario = Scenario.load("rlafl", {"privacy.mechanism": "gaussian", "training.rounds": 5})
study = sweep(scenario, {"privacy.epsilon": [0.1, 0.5, 3]}, out="runs/privacy-curve")

print(study.runs[["epsilon", "accuracy"]].to_string(index=False))
