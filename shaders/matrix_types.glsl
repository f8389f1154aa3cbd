/* The cooperative matrices of one shape, MATRIX_M x MATRIX_N x MATRIX_K, with f32 sums. */
#if MATRIX_DTYPE == DTYPE_BF16
#define operand_element bfloat16_t
#else
#define operand_element float16_t
#endif

#define MATRIX_A(element) coopmat<element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MATRIX_B(element) coopmat<element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define matrix_a MATRIX_A(operand_element)
#define matrix_b MATRIX_B(operand_element)
#define accumulator coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
