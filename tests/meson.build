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

foreach name : ['elementwise', 'errors', 'fusion', 'properties', 'differential', 'loops', 'vocabulary', 'gradient_rules', 'gradient_indexing', 'interop', 'readers']
  test(name, executable(name, name + '.cpp', link_whole: allocations, dependencies: [testing, eigen]), timeout: 600)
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
  foreach ranks : ['1', '2', '3', '4']
    # The leaks that the sanitizer would report are MPI's own.
    test('mpi-' + ranks, find_program('mpirun'), args: ['-np', ranks, sharded], env: ['ASAN_OPTIONS=detect_leaks=0', 'OMP_NUM_THREADS=1'], is_parallel: false, timeout: 300)
  endforeach
endif

include_flags = ['-I' + meson.project_source_root() / 'include']
test('compile_fail', python, args: [files('compile_fail/check.py'), cpp.cmd_array(), get_option('cpp_args'), include_flags], timeout: 900)
test('examples', python, args: [files('examples.py'), meson.project_build_root() / 'examples', get_option('data')], env: ['ASAN_OPTIONS=detect_leaks=0'], depends: example_programs, timeout: 900)
