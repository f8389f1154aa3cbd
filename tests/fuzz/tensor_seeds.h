/* Tiny problems of every operation, with their answers, as each format stores them. */
#ifndef TESTS_FUZZ_TENSOR_SEEDS_H
#define TESTS_FUZZ_TENSOR_SEEDS_H

void write_safetensors_seeds(void);
void write_npz_seeds(void);
void write_npy_seeds(void);

#endif
