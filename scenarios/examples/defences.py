"""Three vehicles in ten send the opposite of what they learnt. Which defence keeps the model?"""

from roadfed import Scenario, sweep

DEFENCES = ["none", "median", "trimmed-mean", "multi-krum", "fltrust", "foolsgold", "lfighter", "trust"]

attack = {"attack.kind": "sign-flip", "attack.share": 0.3}
scenario = Scenario.load("parked", {"model.name": "mlp", "rsus.count": 1, "training.rounds": 5, **attack})
study = sweep(scenario, {"defence.kind": DEFENCES}, out="runs/defences")

print(study.runs[["defence.kind", "accuracy", "updates_lost"]].to_string(index=False))
