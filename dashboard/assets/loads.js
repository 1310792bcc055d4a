// Shows a load that was set elsewhere in each box that the user has not edited. See cluster/load_and_faults.py.
// The server cannot decide this, since the user may type while its answer is on the way.
(() => {
  // Dash calls this with each class's stored load, the load that its box last showed, and what the box holds now.
  function followStored(stored, shown, ...typed) {
    const [, ...boxes] = dash_clientside.callback_context.states_list;
    return shown.map((load, index) => {
      if (typed[index] !== load) return load;
      dash_clientside.set_props(boxes[index].id, { value: stored[index] });
      return stored[index];
    });
  }

  window.dash_clientside = { ...window.dash_clientside, loads: { followStored } };
})();
