// Loops that carry values, conditions, integer ops, and reductions that store or have their own operator.
func.func @f(%a: memref<?x?xf32>) -> memref<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %five = arith.constant 5 : i32
  %minus = arith.constant -3 : i32
  %start = arith.constant 7.0 : f32
  %m = memref.dim %a, %c0 : memref<?x?xf32>
  %n = memref.dim %a, %c1 : memref<?x?xf32>
  %b = memref.alloc(%m, %n) : memref<?x?xf32>
  scf.parallel (%r) = (%c0) to (%m) step (%c1) {
    %sum = scf.parallel (%c) = (%c0) to (%n) step (%c1) init (%start) -> f32 {
      %x = memref.load %a[%r, %c] : memref<?x?xf32>
      %i = arith.fptosi %x : f32 to i32
      %down = arith.floordivsi %i, %minus : i32
      %up = arith.ceildivsi %i, %five : i32
      %rest = arith.remui %i, %five : i32
      %is_large = arith.cmpi ugt, %i, %five : i32
      %k = scf.if %is_large -> i32 {
        %t = arith.muli %down, %rest overflow<nsw> : i32
        scf.yield %t : i32
      } else {
        %t = arith.shli %up, %rest : i32
        scf.yield %t : i32
      }
      %y = arith.sitofp %k : i32 to f32
      memref.store %y, %b[%r, %c] : memref<?x?xf32>
      scf.reduce(%y : f32) {
      ^bb0(%p: f32, %q: f32):
        %s = arith.addf %q, %p : f32
        scf.reduce.return %s : f32
      }
    }
    %top = scf.parallel (%c) = (%r) to (%c3) step (%c1) init (%start) -> f32 {
      %x = memref.load %a[%r, %c] : memref<?x?xf32>
      scf.reduce(%x : f32) {
      ^bb0(%p: f32, %q: f32):
        %more = arith.cmpf ogt, %q, %p : f32
        %s = arith.select %more, %q, %p : f32
        scf.reduce.return %s : f32
      }
    }
    %last:2 = scf.for %c = %c1 to %n step %c3 iter_args(%u = %sum, %v = %top) -> (f32, f32) {
      %x = memref.load %b[%r, %c] : memref<?x?xf32>
      %w = arith.subf %u, %x : f32
      scf.yield %v, %w : f32, f32
    }
    memref.store %last#0, %b[%r, %c0] : memref<?x?xf32>
    memref.store %last#1, %b[%r, %c1] : memref<?x?xf32>
  }
  return %b : memref<?x?xf32>
}
