"""Each skill of one cheetah is an expert for another seed's to imitate. Run `rl-service tune diayn_cheetah` first."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rl_service

SPEED, SECONDS_PER_STEP, NUM_SKILLS = 8, 0.05, 10

if __name__ == "__main__":
    learner, expert, *_ = rl_service.results("diayn_cheetah")["folder"]
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axis = figure.subplots()
    axis.set(xlabel="step", ylabel="metres travelled", title="Experts (solid) and the skills chosen for them (dashed)")
    chosen, random = [], []
    with tempfile.TemporaryDirectory() as scratch:
        shown, followed = Path(scratch, "expert.npy"), Path(scratch, "imitator.npy")
        for skill in range(NUM_SKILLS):
            rl_service.evaluate(expert, skill=skill, episodes=1, save_states=shown)
            ranking = rl_service.imitate(learner, shown)
            rl_service.evaluate(learner, skill=int(ranking.index[0]), episodes=1, save_states=followed)
            chosen.append(ranking["distance"].iloc[0])
            random.append(ranking["distance"].mean())
            for file, style in ((shown, "-"), (followed, "--")):
                axis.plot(np.load(file)[:, SPEED].cumsum() * SECONDS_PER_STEP, style, color=f"C{skill}", linewidth=1.2)
    figure.savefig(Path(__file__).with_name("images") / "imitation.png", dpi=100)
    print(f"Mean distance in m/s: chosen skill {np.mean(chosen):.2f}, random skill {np.mean(random):.2f}")
    print(f"The chosen skill was nearer for {np.less(chosen, random).sum()} of {NUM_SKILLS} experts")
