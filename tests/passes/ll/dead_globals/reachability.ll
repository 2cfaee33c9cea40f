; CHECK-NOT: @dead
; CHECK: @exported =
; CHECK: @table =
; CHECK-NOT: @dead
; CHECK: define internal void @in_table
; CHECK: define internal void @in_metadata
; CHECK-NOT: @dead
@exported = global { ptr } { ptr getelementptr (i8, ptr @table, i64 0) }
@table = private constant ptr @in_table
@dead.text = private constant [1 x i8] c"a"
@dead.outside = external global i8
declare void @dead.declaration(ptr)
define internal void @in_table() { ret void }
define internal void @in_metadata() { ret void }
define linkonce_odr void @dead.recursive() {
  call void @dead.declaration(ptr @dead.text)
  call void @dead.recursive()
  ret void
}
!kernels = !{!0}
!0 = !{ptr @in_metadata}
