// CartPole as a program that owns its loop: node cartpole.mjs [URL] [SIMULATORS] [EPISODES]
// It prints each episode's return. The physics are those of Barto, Sutton and Anderson (1983).

import { Client } from "./client.mjs";

const [url = "http://127.0.0.1:5555", simulators = 16, episodes = Infinity] = process.argv.slice(2);
const [GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, TICK] = [9.8, 1, 0.1, 0.5, 10, 0.02];
const [TRACK, STEEPEST, TIME_LIMIT] = [2.4, (12 * Math.PI) / 180, 500];

function advance([x, speed, angle, spin], action) {
  const [sin, cos, mass] = [Math.sin(angle), Math.cos(angle), CART_MASS + POLE_MASS];
  const push = ((action ? FORCE : -FORCE) + POLE_MASS * HALF_LENGTH * spin ** 2 * sin) / mass;
  const turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - (POLE_MASS * cos ** 2) / mass));
  const slide = push - (POLE_MASS * HALF_LENGTH * turn * cos) / mass;
  return [x + TICK * speed, speed + TICK * slide, angle + TICK * spin, spin + TICK * turn];
}

async function simulate() {
  const client = new Client(url);
  for (let episode = 0; episode < Number(episodes); episode++) {
    let state = Array.from({ length: 4 }, () => 0.1 * Math.random() - 0.05);
    let action = await client.start(state);
    let steps = 0;
    while (action !== null) {
      state = advance(state, action);
      const terminated = Math.abs(state[0]) > TRACK || Math.abs(state[2]) > STEEPEST;
      action = await client.step(state, 1, { terminated, truncated: ++steps === TIME_LIMIT });
    }
    console.log(steps);
  }
  client.close();
}

await Promise.all(Array.from({ length: Number(simulators) }, simulate));
