// A client of rlkit's protocol, for Node 18 or later. It has no dependencies.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { homedir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const TRY_AGAIN = [429, 502, 503, 504]; // a proxy answers 502 or 504 while the server is away
const UNKNOWN_EPISODE = 404;
const PAUSE_MS = 200;

/** The server refused a request. `status` is the HTTP status. */
export class ServerError extends Error {
  constructor(status, message) {
    super(`${status}: ${message}`);
    this.status = status;
  }
}

/**
 * Plays one episode at a time. Make one for each simulator.
 *
 * While the server is away or full, it tries again for `patienceMs`. If the server has forgotten
 * the episode, as after a resume, the rest is sent as a new episode that is not scored.
 */
export class Client {
  #url;
  #token;
  #patienceMs;
  #transport;
  #agent;
  #episode = "";
  #step = 0;
  #isOpen = false;

  constructor(url = "http://127.0.0.1:5555", { token, patienceMs = 300_000 } = {}) {
    this.#url = url.replace(/\/$/, "");
    this.#token = token;
    this.#patienceMs = patienceMs;
    this.#transport = url.startsWith("https:") ? https : http;
    this.#agent = new this.#transport.Agent({ keepAlive: true });
  }

  /** Begins an episode, and returns its first action. One that is still open is abandoned. */
  async start(observation, { actionMask = null, partial = false } = {}) {
    if (this.#isOpen) await this.abandon(); // or it would keep another client out
    this.#episode = randomUUID();
    this.#step = 0;
    return this.#post("start", { observation, action_mask: actionMask, partial });
  }

  /** Reports what the last action led to. Returns the next, or null if the episode is over. */
  async step(observation, reward, options = {}) {
    const { terminated = false, truncated = false, info = {}, actionMask = null } = options;
    const outcome = { observation, reward, terminated, truncated, info, action_mask: actionMask };
    try {
      const action = await this.#post("step", { step: this.#step + 1, ...outcome });
      this.#step += 1;
      return action;
    } catch (error) {
      if (error.status !== UNKNOWN_EPISODE) throw error;
      this.#isOpen = false;
      if (terminated || truncated) return null;
      return this.start(observation, { actionMask, partial: true });
    }
  }

  abandon() {
    return this.#post("abandon", {});
  }

  close() {
    this.#agent.destroy();
  }

  async #post(call, fields) {
    const body = JSON.stringify({ episode: this.#episode, ...fields }, typedArraysAsLists);
    const deadline = Date.now() + this.#patienceMs;
    for (;;) {
      try {
        // The token is looked up late, since the server makes it when it first starts.
        this.#token ||= findToken();
        const action = actionIn(await this.#request(call, body));
        this.#isOpen = action !== null;
        return action;
      } catch (error) {
        const isFinal = error instanceof ServerError && !TRY_AGAIN.includes(error.status);
        if (isFinal || Date.now() > deadline) throw error;
        await sleep(PAUSE_MS);
      }
    }
  }

  async #request(call, body) {
    const headers = { authorization: `Bearer ${this.#token}`, "content-type": "application/json" };
    const options = { method: "POST", headers, agent: this.#agent, timeout: this.#patienceMs };
    const response = await new Promise((resolve, reject) => {
      const request = this.#transport.request(`${this.#url}/v1/${call}`, options, resolve);
      request.on("error", reject).on("timeout", () => request.destroy(new Error("timed out")));
      request.end(body);
    });
    let text = "";
    for await (const chunk of response.setEncoding("utf8")) text += chunk;
    return { status: response.statusCode, text };
  }
}

function actionIn({ status, text }) {
  let answer;
  try {
    answer = JSON.parse(text);
  } catch {
    // It is a proxy's own page.
  }
  if (status === 200 && answer?.action !== undefined) return answer.action;
  throw new ServerError(status, answer?.error ?? text.replace(/\s+/g, " ").slice(0, 200));
}

function typedArraysAsLists(key, value) {
  return ArrayBuffer.isView(value) ? Array.from(value) : value;
}

function findToken() {
  const home = process.env.XDG_CONFIG_HOME || join(homedir(), ".config");
  return process.env.RLKIT_TOKEN || readFileSync(join(home, "rlkit", "token"), "utf8").trim();
}
