const root = document.documentElement;
document.getElementById("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.style.colorScheme = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
});

const flame = document.getElementById("flame");
let zoomed = null;
flame?.addEventListener("click", (event) => {
  const box = event.target.closest("button");
  zoomed = box === zoomed ? null : box;
  flame.style.setProperty("--from", zoomed ? zoomed.style.getPropertyValue("--start") : 0);
  flame.style.setProperty("--span", zoomed ? zoomed.style.getPropertyValue("--width") : 1);
});
