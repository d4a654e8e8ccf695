// Opens each front door. Some system headers define `min` and `max` as macros, which would break
// this library and the standard headers that it includes.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max
