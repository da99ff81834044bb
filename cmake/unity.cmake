# Most of a small file's compile time goes to library headers, so neighbours in a folder are compiled
# together. Their private names must therefore differ. -DMARKSTEP_UNITY=OFF compiles each alone.
option(MARKSTEP_UNITY "Compile the files of a folder together" ON)

function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MARKSTEP_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  set(most_files 9)  # Beyond that, a change to one file would take too long to build.
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER "${folder}" folder)
    math(EXPR batch "(0${count_${folder}}) / ${most_files}")
    math(EXPR count_${folder} "0${count_${folder}} + 1")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
