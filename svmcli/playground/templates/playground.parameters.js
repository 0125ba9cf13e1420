// A slider and a text field for each parameter. The state holds the text, and no text for the default.
const LOGARITHMIC_STEP = 0.1; // In decades.

/** A parameter without a range, if it is in the target's units, spans half of the vertical axis. */
function getSliderRange({ name, range }, state) {
  if (range || !["epsilon", "delta"].includes(name)) return range;
  const [lower, upper] = choices.presets[state.preset].limits[1];
  const step = 10 ** Math.floor(Math.log10((upper - lower) / 100));
  return [name === "delta" ? step : 0, (upper - lower) / 2, step];
}

function findParameterControls(name) {
  const container = document.querySelector(`.parameter[data-name="${CSS.escape(name)}"]`);
  return [container, ...container.querySelectorAll("input")];
}

/** `defaults` has the values that the server resolved for the parameters without text. */
function showParameters(state, defaults) {
  const machine = choices.machines[state.machine];
  const names = [...machine.parameters, ...new Map(choices.kernels).get(state.kernel)];
  for (const parameter of choices.parameters) {
    const [container, slider, field] = findParameterControls(parameter.name);
    const [text, range] = [state.parameters[parameter.name] ?? "", getSliderRange(parameter, state)];
    container.hidden = !names.includes(parameter.name);
    field.placeholder = text ? "" : defaults[parameter.name] ?? "";
    // A response must not overwrite what is being typed.
    if (field.dataset.text !== text) field.value = field.dataset.text = text;
    slider.hidden = !range;
    if (!range) continue;
    const [min, max, step] = range;
    const value = /^(inf|∞)/i.test(text) ? Infinity : Number(text || field.placeholder);
    // The last position of C's slider is the hard margin.
    const extraStep = parameter.name === "C" && machine.has_hard_margin ? LOGARITHMIC_STEP : 0;
    Object.assign(slider, step ? { min, max, step } : { min: Math.log10(min), max: Math.log10(max) + extraStep, step: LOGARITHMIC_STEP });
    slider.value = Math.min(Math.max(step ? value : Math.log10(value), slider.min), slider.max);
    slider.ariaValueText = text || field.placeholder;
  }
}

function connectParameters(store) {
  for (const parameter of choices.parameters) {
    const [, slider, field] = findParameterControls(parameter.name);
    const setText = (text, gesture) => store.update({ parameters: { ...store.state.parameters, [parameter.name]: text } }, gesture);
    slider.addEventListener("input", () => {
      const [, max, step] = getSliderRange(parameter, store.state);
      const value = step ? Number(slider.value) : Number((10 ** slider.value).toPrecision(2));
      setText(value > max ? "inf" : String(value), slider);
    });
    slider.addEventListener("change", () => store.endGesture());
    field.addEventListener("change", () => setText(field.value.trim()));
  }
}
