catch2 = dependency('catch2-with-main', include_type: 'system', required: false)
if not catch2.found()
  catch2 = declare_dependency()  # version 2 is one header, and support/main.cpp supplies its main
endif
python = find_program('python3')
testing = declare_dependency(
  link_whole: static_library('support', 'support/main.cpp', 'support/reference.cpp', dependencies: [developing, catch2],
    override_options: ['optimization=1']),
  dependencies: [developing, catch2, dependency('threads')])
allocations = static_library('allocations', 'support/allocations.cpp')

# These two are the smoke set. They replace no allocator, which ThreadSanitizer would not allow.
test('smoke', executable('smoke', 'worked_examples.cpp', 'operands.cpp', 'guest.cpp', dependencies: testing), timeout: 600)
test('threads', executable('threads', 'threads.cpp', dependencies: testing), timeout: 900)

foreach name : ['functions', 'one_value', 'xtensor_forms', 'large_gradients', 'elementwise', 'errors', 'fusion', 'properties', 'differential', 'loops', 'vocabulary', 'gradient_rules', 'gradient_indexing', 'interop', 'readers']
  test(name, executable(name, name + '.cpp', link_whole: allocations, dependencies: [testing, eigen]), timeout: 600)
endforeach

# Builds with other flags.
test('fast_math', executable('fast_math', 'fast_math.cpp', cpp_args: ['-ffast-math'] + cpp.get_supported_arguments('-Wno-nan-infinity-disabled'), dependencies: testing, override_options: ['optimization=2']))
test('column_major', executable('column_major', 'column_major.cpp', cpp_args: '-DXTENSOR_DEFAULT_LAYOUT=xt::layout_type::column_major', dependencies: developing))
no_simd = host_machine.cpu_family() == 'x86_64' ? ['-U__SSE2__', '-U__SSE__'] : []
test('foreign', executable('foreign', 'foreign.cpp', cpp_args: no_simd, dependencies: gatherfuse_dep, override_options: ['optimization=2', 'warning_level=2']))
# Unoptimised, so that every function is left for the linker to merge.
plain_object = static_library('plain_object', 'mixed/object.cpp', 'mixed/main.cpp', cpp_args: '-DOBJECT=plain_object',
  include_directories: '../include', dependencies: headers, override_options: ['optimization=0'])
tuned_object = static_library('tuned_object', 'mixed/object.cpp', cpp_args: '-DOBJECT=tuned_object', dependencies: developing, override_options: ['optimization=0'])
foreach name, order : {'mixed_plain_first': [plain_object, tuned_object], 'mixed_tuned_first': [tuned_object, plain_object]}
  test(name, executable(name, link_whole: order, link_args: openmp_flags, link_language: 'cpp'))
endforeach

test('large', executable('large', 'large.cpp', dependencies: testing, override_options: ['optimization=2'], build_by_default: false), suite: 'large', timeout: 1800)
add_test_setup('quick', exclude_suites: 'large', is_default: true)
add_test_setup('all')

if get_option('conformance') != ''
  test('conformance', executable('conformance_cases',
    'conformance/picks.cpp', 'conformance/scatters.cpp', 'conformance/slices.cpp', 'conformance/gradients.cpp',
    cpp_args: '-DGATHERFUSE_CONFORMANCE_DIR="@0@"'.format(get_option('conformance')), dependencies: testing), timeout: 600)
endif

pages = files('../README.md')
foreach page : ['tutorial', 'reference', 'rules', 'gradients', 'interop', 'porting', 'performance', 'architecture', 'mpi', 'install']
  pages += files('../docs' / page + '.md')
endforeach
docs = {}
foreach name : ['docs', 'docs_mpi']
  docs += {name: custom_target(name + '_source', input: pages, output: name + '.cpp', command: [python, files('docs.py'), '@OUTPUT@', '@INPUT@'])}
endforeach
test('docs', executable('docs', docs['docs'], dependencies: [testing, eigen]))

if mpi.found()
  sharded = executable('sharded', 'mpi/sharded.cpp', docs['docs_mpi'], dependencies: [testing, mpi])
  # The leaks that the sanitizer would report are MPI's own. Open MPI is kept to shared memory.
  mpi_environment = ['ASAN_OPTIONS=detect_leaks=0', 'OMP_NUM_THREADS=1', 'OMPI_MCA_pml=ob1', 'OMPI_MCA_btl=self,vader']
  foreach ranks : ['1', '2', '3', '4']
    # Every rank must run the cases in one order, and Catch2 3 shuffles them by default.
    test('mpi-' + ranks, find_program('mpirun'), args: ['-np', ranks, sharded, '--order', 'decl'], env: mpi_environment, is_parallel: false, timeout: 300)
  endforeach
endif

include_flags = ['-I' + meson.project_source_root() / 'include', '-isystem' + eigen_headers]
test('compile_fail', python, args: [files('compile_fail/check.py'), cpp.cmd_array(), get_option('cpp_args'), include_flags], timeout: 900)
test('examples', python, args: [files('examples.py'), meson.project_build_root() / 'examples', get_option('data')], env: ['ASAN_OPTIONS=detect_leaks=0'], depends: example_programs, timeout: 900)
