/* Gives back the words that kernel_prelude.h took, and that host code uses. */
#undef args
#undef self
