import numpy as np

from rlkit.data.tape import Column, Tape


def test_each_lane_keeps_its_latest_rows_through_wrapping_and_growth():
    rng, tape = np.random.default_rng(0), Tape({"x": Column((), np.int64)}, lanes=3, capacity=4)
    written = [[], [], []]
    for tick in range(60):
        if tick in (2, 25, 40):
            tape.grow(tape.capacity + 3)
        lanes = np.flatnonzero(rng.random(3) < [0.9, 0.5, 0.1])
        tape.write(tape.slots(lanes, tape.cursor[lanes]), {"x": 100 * tick + lanes})
        tape.cursor[lanes] += 1
        for lane in lanes:
            written[lane].append(100 * tick + lane)
        for lane, values in enumerate(written):
            rows = np.arange(len(values))[-3:]
            assert tape.columns["x"][tape.slots(lane, rows)].tolist() == values[-3:]
