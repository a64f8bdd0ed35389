# Runs at install time. Copies into BUNDLE every shared library that LIBRARY loads, directly or
# not, except those that every Linux has.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${LIBRARY} RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
foreach(dependency ${dependencies})
  # Under the name that the loader asks for, and not as a link, which a wheel cannot hold.
  get_filename_component(name ${dependency} NAME)
  get_filename_component(target ${dependency} REALPATH)
  file(INSTALL ${target} DESTINATION ${BUNDLE} RENAME ${name})
endforeach()
