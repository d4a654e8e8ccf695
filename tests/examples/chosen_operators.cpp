// A user's program on the header that run_model --emit-operators wrote; see emit_operators.py.
// Usage: chosen_operators MODEL INPUT OUTPUT

#include <iostream>

#include <sennit/io.hpp>

#include "operators.hpp"

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const sennit::Model model{chosen::operators(), chosen::read(argv[1])};
  sennit::Context context;
  sennit::write_npy(argv[3], model.run(context, {sennit::read_npy_tensor(argv[2])})[0]);
} catch (const sennit::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
