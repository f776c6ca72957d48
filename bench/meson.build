benchmarking = [gatherfuse_dep, eigen, dependency('benchmark', include_type: 'system')]
suite = files('harness.cpp', 'memory.cpp', 'suite_gather.cpp', 'suite_scatter.cpp')

executable('cases', suite, 'sweep.cpp', 'gradients.cpp', 'gat.cpp', cpp_args: '-DNDEBUG', dependencies: [developing, benchmarking])
executable('portable', suite, cpp_args: '-DNDEBUG', dependencies: benchmarking, override_options: ['optimization=2'], build_by_default: false)

petsc = dependency('PETSc', include_type: 'system', required: get_option('mpi'), disabler: true)
executable('exchange', 'exchange.cpp', 'memory.cpp', dependencies: [developing, mpi, petsc])
