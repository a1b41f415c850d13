// For mlir-opt --convert-linalg-to-parallel-loops. All values stay small whole numbers.
func.func @f(%a: memref<?x?xf32>) -> memref<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = memref.dim %a, %c0 : memref<?x?xf32>
  %n = memref.dim %a, %c1 : memref<?x?xf32>
  %turned = memref.alloc(%n, %m) : memref<?x?xf32>
  %c = memref.alloc(%m, %m) {alignment = 64} : memref<?x?xf32>
  %sum = memref.alloca() : memref<f32>
  linalg.transpose ins(%a : memref<?x?xf32>) outs(%turned : memref<?x?xf32>) permutation = [1, 0]
  linalg.fill ins(%zero : f32) outs(%c : memref<?x?xf32>)
  linalg.fill ins(%zero : f32) outs(%sum : memref<f32>)
  linalg.matmul ins(%a, %turned : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  memref.dealloc %turned : memref<?x?xf32>
  %row = memref.subview %a[%c1, 1][1, 3][1, 2] : memref<?x?xf32> to memref<3xf32, strided<[2], offset: ?>>
  linalg.reduce ins(%row : memref<3xf32, strided<[2], offset: ?>>) outs(%sum : memref<f32>) dimensions = [0]
    (%x: f32, %y: f32) {
      %size = math.absf %x : f32
      %more = arith.addf %size, %y fastmath<fast> : f32
      linalg.yield %more : f32
    }
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i floordiv 2, (j - i * 3) mod 4)>, affine_map<(i, j) -> ()>,
                                   affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
    ins(%a, %sum : memref<?x?xf32>, memref<f32>) outs(%c : memref<?x?xf32>) {
    ^bb0(%x: f32, %s: f32, %y: f32):
      %less = arith.cmpf ult, %x, %zero : f32
      %chosen = arith.select %less, %s, %x : f32
      %result = arith.subf %y, %chosen : f32
      linalg.yield %result : f32
  }
  return %c : memref<?x?xf32>
}
