/* The cooperative matrices of one shape, MATRIX_M x MATRIX_N x MATRIX_K, with f32 sums. */
#if MATRIX_DTYPE == DTYPE_BF16
#define operand_element bfloat16_t
#else
#define operand_element float16_t
#endif

#define matrix_a coopmat<operand_element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define matrix_b coopmat<operand_element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define accumulator coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
