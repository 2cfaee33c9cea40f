; Numba's strided indexing, and the hints that a reverse sweep would make false.
; CHECK-NOT: ptrtoint
; CHECK-NOT: llvm.assume
; CHECK: getelementptr
; CHECK-NOT: inttoptr
; CHECK-NOT: !tbaa
define i32 @f(ptr %memory, i64 %a, i64 %b) {
  %small = icmp slt i64 %a, 30
  call void @llvm.assume(i1 %small)
  %base = ptrtoint ptr %memory to i64
  %row = mul i64 %a, 16
  %start = add i64 %row, %base
  %address = sub i64 %start, -32
  %p = inttoptr i64 %address to ptr
  store i64 %b, ptr %p, !tbaa !0
  ret i32 0
}
declare void @llvm.assume(i1)
!0 = !{!1, !1, i64 0}
!1 = !{!"element", !2, i64 0}
!2 = !{!"root"}
