import { Threads } from "./threads.js";
export function kernelView(scene, host) {
  return new Threads(scene, host).element;
}
