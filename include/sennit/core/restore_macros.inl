// Included at the end of each public header. Restores what hide_macros.inl changed.
#pragma pop_macro("small")
#pragma pop_macro("far")
#pragma pop_macro("near")
#pragma pop_macro("max")
#pragma pop_macro("min")
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
