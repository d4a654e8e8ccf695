// Shows Node's environment, such as SENNIT_TEST_EFFORT, to a test that Emscripten has built.
Module.preRun = [() => Object.assign(ENV, process.env)];
