example_programs = []
foreach name : ['tour', 'pagerank', 'poisson', 'plasma', 'attention', 'kmeans', 'experts', 'npy', 'gat', 'decode', 'recommender', 'molecules']
  example_programs += executable(name, name + '.cpp', dependencies: developing)
endforeach
if eigen.found()
  example_programs += executable('gcn', 'gcn.cpp', dependencies: [developing, eigen])
endif
if mpi.found()
  example_programs += executable('pagerank_mpi', 'pagerank_mpi.cpp', dependencies: [developing, mpi])
endif

libtorch = get_option('libtorch')
if libtorch != ''
  example_programs += executable('libtorch', 'libtorch.cpp',
    cpp_args: ['-idirafter', libtorch / 'include', '-idirafter', libtorch / 'include/torch/csrc/api/include'],
    link_args: ['-L' + libtorch / 'lib', '-Wl,-rpath,' + libtorch / 'lib', '-ltorch_cpu', '-lc10', '-Wl,--allow-shlib-undefined'],
    dependencies: developing)
endif
