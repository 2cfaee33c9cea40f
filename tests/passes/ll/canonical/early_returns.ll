; A switch and three returns become a tree of two-way joins, and the alloca moves to the entry.
; CHECK: entry:
; CHECK-NEXT: alloca
; CHECK-NOT: switch
; CHECK-COUNT-1: ret i32
; CHECK-COUNT-3: phi i32
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  switch i64 %a, label %other [ i64 1, label %small i64 2, label %large ]
small:
  ret i32 10
large:
  ret i32 20
other:
  %slot = alloca i64
  store i64 %b, ptr %slot
  %again = load i64, ptr %slot
  %odd = trunc i64 %again to i1
  br i1 %odd, label %yes, label %no
yes:
  ret i32 30
no:
  ret i32 40
}
