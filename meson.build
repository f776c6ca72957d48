project('gatherfuse', 'cpp',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release'])

cpp = meson.get_compiler('cpp')

# The prefixes that the environment names. Meson has no function of its own to read it with.
prefixes = {}
printenv = find_program('printenv', native: true, required: false)
foreach variable : ['BOOST_ROOT', 'CMAKE_PREFIX_PATH', 'CONDA_PREFIX']
  text = printenv.found() ? run_command(printenv, variable, check: false).stdout().strip() : ''
  prefixes += {variable: text == '' ? [] : text.split(':')}
endforeach
folders = []
foreach prefix : get_option('cmake_prefix_path') + prefixes['CMAKE_PREFIX_PATH'] + prefixes['CONDA_PREFIX']
  folders += prefix / 'include'
endforeach
boost_folders = []
foreach prefix : prefixes['BOOST_ROOT']
  boost_folders += [prefix / 'include', prefix]
endforeach

# All four are header-only. Each comes from the compiler's own path, a prefix, beside one found before, or pkg-config.
fs = import('fs')
headers = []
header_folders = []
foreach name, candidates : {
    'xtensor': ['xtensor/containers/xtensor.hpp', 'xtensor/xtensor.hpp'], 'xtl': ['xtl/xtl_config.hpp'],
    'xsimd': ['xsimd/xsimd.hpp'], 'boost': ['boost/hana/basic_tuple.hpp']}
  on_path = false
  foreach header : candidates
    on_path = on_path or cpp.has_header(header)
  endforeach
  found_in = ''
  foreach folder : (name == 'boost' ? boost_folders : []) + (on_path ? [] : header_folders + folders)
    foreach header : candidates
      if found_in == '' and fs.is_file(folder / header)
        found_in = folder
      endif
    endforeach
  endforeach
  if found_in == '' and not on_path
    package = dependency(name, include_type: 'system',
      not_found_message: 'Install @0@, or name its prefix in CMAKE_PREFIX_PATH.'.format(name))
    headers += package
    found_in = package.type_name() == 'pkgconfig' ? package.get_variable(pkgconfig: 'includedir', default_value: '') : ''
  endif
  # Naming /usr/include again would put it before the standard library's own headers, which then fail.
  if found_in not in ['', '/usr/include'] and found_in not in header_folders
    header_folders += found_in
    headers += declare_dependency(compile_args: '-isystem' + found_in)
  endif
endforeach

openmp_flags = []
if not get_option('openmp').disabled() and cpp.links('#include <omp.h>\nint main() { return omp_get_max_threads(); }', args: '-fopenmp', name: 'OpenMP')
  openmp_flags = ['-fopenmp']
elif get_option('openmp').enabled()
  error('OpenMP was asked for, but -fopenmp does not work with this compiler')
endif

gatherfuse_dep = declare_dependency(
  include_directories: include_directories('include'),
  compile_args: openmp_flags,
  link_args: openmp_flags,
  dependencies: headers)
meson.override_dependency('gatherfuse', gatherfuse_dep)

install_subdir('include/gatherfuse', install_dir: get_option('includedir'))
subdir('packaging')

if get_option('tests') or get_option('examples') or get_option('bench')
  native = get_option('native') ? cpp.get_supported_arguments('-march=native') : []
  developing = declare_dependency(
    compile_args: ['-Wall', '-Wextra', '-Wconversion', '-Wshadow'] + native,
    dependencies: gatherfuse_dep)
  eigen = dependency('eigen3', include_type: 'system', required: false, disabler: true)
  eigen_headers = eigen.get_variable('prefix') / 'include/eigen3'
  if cpp.get_id() == 'gcc' and cpp.version().startswith('12.') and cpp.get_define('__AVX512F__', args: native) != ''
    # GCC 12's false alarms about its own intrinsics, which Eigen uses.
    eigen = declare_dependency(dependencies: eigen, compile_args: ['-Wno-uninitialized', '-Wno-maybe-uninitialized'])
  endif
  mpi = dependency('mpi', language: 'cpp', include_type: 'system', required: get_option('mpi'), disabler: true)
endif
if get_option('examples') or get_option('tests')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
if get_option('bench')
  subdir('bench')
endif
